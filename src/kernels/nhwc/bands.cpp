// A convolution and the depthwise convolution or max pool after it, one band of rows at a time. What lies between them
// then stays in L2. Neighbouring bands both compute the rows that their windows share.
#include "kernels/nhwc/bands.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"

namespace milrun::kernels {
namespace {

/// The inputs that the windows of these outputs meet.
Range inputs_of(const ConvAxis& axis, Range outputs) {
  const int64_t first = std::clamp<int64_t>(outputs.first * axis.stride - axis.pad, 0, axis.input);
  const int64_t end = (outputs.end() - 1) * axis.stride - axis.pad + (axis.taps - 1) * axis.dilation + 1;
  return {first, std::clamp(end, first, axis.input) - first};
}

/// The convolution that gives those rows of one image, from just the inputs that they need.
Convolution band_of(Convolution conv, Range rows) {
  ConvAxis& height = conv.axes[1];
  const Range inputs = inputs_of(height, rows);
  height.pad += inputs.first - rows.first * height.stride;
  height.input = inputs.count;
  height.output = rows.count;
  conv.batch = 1;
  return conv;
}

void convolve_with_stages(const Context& context, Convolution conv, const BandStages& after) {
  const auto apply = [&](const Tile& tile) {
    apply_epilogue(context.arithmetic, {after.stages}, tile, conv.out, conv.groups * conv.outputs);
  };
  const TileCallback epilogue(apply);
  if (!after.stages.empty()) conv.epilogue = &epilogue;
  conv.clamp = after.clamp;
  convolve_nhwc(context, conv);
}

void pool_with_stages(const Context& context, const Convolution& windows, const BandStages& after) {
  std::array<PoolAxis, 3> axes;
  std::ranges::transform(windows.axes, axes.begin(), [](const ConvAxis& axis) {
    return PoolAxis{
        .input = axis.input, .output = axis.output, .window = axis.taps, .stride = axis.stride, .before = axis.pad};
  });
  pool_nhwc(context, Pooling::kMax, axes, 1, windows.groups, windows.x, windows.out);
  if (after.stages.empty()) return;
  apply_epilogue(context.arithmetic, {after.stages}, {0, windows.output_size(), 0, windows.groups}, windows.out,
                 windows.groups);
}

}  // namespace

int64_t count_bands(int64_t rows, int64_t row_bytes, int64_t taps, int64_t stride) {
  // Smaller images stay in the L2 caches of two cores as they are.
  constexpr int64_t kLeastBytes = 2 << 20;
  constexpr int64_t kBandBytes = 448 << 10;
  constexpr int64_t kMostBandBytes = 768 << 10;
  // At most a fifth of a band's rows are computed twice.
  const int64_t shared = std::max<int64_t>(taps - stride, 0);
  const int64_t least = std::max<int64_t>(4 * shared, 4 * stride);
  if (checked_mul(rows, row_bytes) < kLeastBytes || checked_mul(least + shared, row_bytes) > kMostBandBytes) return 0;
  return rows / std::max(least, kBandBytes / row_bytes - shared) / 2 * 2;
}

void convolve_in_bands(const Context& context, const BandedPair& pair) {
  const Convolution& head = pair.head;
  const Convolution& tail = pair.tail;
  const int64_t height = tail.axes[1].output;
  const Context alone{.threads = 1, .arithmetic = context.arithmetic};
  parallel_for(context.threads, head.batch * pair.bands, [&](int64_t task) {
    const int64_t image = task / pair.bands;
    const int64_t first = height * (task % pair.bands) / pair.bands;
    const Range rows{first, height * (task % pair.bands + 1) / pair.bands - first};
    const Range middle = inputs_of(tail.axes[1], rows);
    Convolution making = band_of(head, middle);
    making.x +=
        (image * head.axes[1].input + inputs_of(head.axes[1], middle).first) * head.axes[2].input * head.x_stride;
    thread_local Buffer scratch;
    making.out = scratch.reserve_for<float>(making.output_size() * head.outputs);
    convolve_with_stages(alone, making, pair.after_head);
    Convolution using_it = band_of(tail, rows);
    using_it.x = making.out;
    using_it.out += (image * height + first) * tail.axes[2].output * tail.groups;
    if (tail.weight.stored == nullptr) return pool_with_stages(alone, using_it, pair.after_tail);
    convolve_with_stages(alone, using_it, pair.after_tail);
  });
}

}  // namespace milrun::kernels
