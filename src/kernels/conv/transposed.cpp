// Transposed convolution, by col2im: a GEMM gives what each input position contributes through each tap, called its
// share, and each share is then added to the output that it falls on.
#include <algorithm>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/conv.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

/// Adds the shares of one output channel, [taps, count], that come from input positions [first, first + count).
void add_shares(const Convolution& conv, const float* shares, int64_t first, int64_t count, float* channel) {
  const auto& [depth, height, width] = conv.axes;
  const auto target = [](const ConvAxis& axis, int64_t input, int64_t tap) {
    return input * axis.stride + tap * axis.dilation - axis.pad;
  };
  for (int64_t position = first; position < first + count;) {
    const int64_t row = position / width.input;
    const int64_t begin = position % width.input;
    const int64_t end = std::min(width.input, begin + first + count - position);
    const float* from = shares + (position - first) - begin;
    for (int64_t tap_z = 0; tap_z < depth.taps; ++tap_z) {
      const int64_t z = target(depth, row / height.input, tap_z);
      for (int64_t tap_y = 0; tap_y < height.taps; ++tap_y, from += width.taps * count) {
        const int64_t y = target(height, row % height.input, tap_y);
        if (z < 0 || z >= depth.output || y < 0 || y >= height.output) continue;
        float* to = channel + (z * height.output + y) * width.output;
        for (int64_t tap_x = 0; tap_x < width.taps; ++tap_x) {
          const int64_t shift = target(width, 0, tap_x);
          const int64_t low = std::max(begin, shift >= 0 ? 0 : ceil_div(-shift, width.stride));
          const int64_t high = std::min(end, shift >= width.output ? 0 : ceil_div(width.output - shift, width.stride));
          for (int64_t x = low; x < high; ++x) to[x * width.stride + shift] += from[tap_x * count + x];
        }
      }
    }
    position += end - begin;
  }
}

/// The input positions that go into one matmul: its result should fill half of L2, yet be wide enough to pay for
/// decoding the weights.
int64_t band_size(const Convolution& conv) {
  constexpr int64_t kBandFloats = 64 << 10;
  const int64_t rows = std::max<int64_t>(1, conv.outputs * conv.taps());
  return std::min(conv.input_size(), std::max<int64_t>(256, round_up(kBandFloats / rows, 32)));
}

/// The transposed weights of one group times `count` positions of its input.
Matmul band_matmul(const Convolution& conv, int64_t group, const float* x, int64_t count) {
  const int64_t rows = conv.outputs * conv.taps();
  return {.m = rows,
          .n = count,
          .k = conv.inputs,
          .a = conv.weights_of(group, 1, rows),
          .b = Matrix::column_major(x, conv.input_size()),
          .out_stride = count};
}

void convolve_group(const Context& context, const Convolution& conv, int64_t index) {
  const int64_t group = index % conv.groups;
  const int64_t size = conv.output_size();
  float* out = conv.out + index * conv.outputs * size;
  parallel_ranges(context.threads, conv.outputs, ceil_div(kStreamGrain, size), [&](int64_t begin, int64_t end) {
    for (int64_t c = begin; c < end; ++c)
      std::fill_n(out + c * size, size, conv.bias != nullptr ? conv.bias[group * conv.outputs + c] : 0.0F);
  });
  const int64_t band = band_size(conv);
  thread_local Buffer scratch;
  auto* shares = scratch.reserve_for<float>(checked_mul(conv.outputs * conv.taps(), band));
  for (int64_t first = 0; first < conv.input_size(); first += band) {
    const int64_t count = std::min(band, conv.input_size() - first);
    Matmul problem = band_matmul(conv, group, conv.x + index * conv.inputs * conv.input_size() + first, count);
    problem.out = shares;
    // The last band may be so small that it is a GEMV.
    if (conv.method && count > kMaxGemvRows) problem.method = conv.method->matmul;
    matmul(context, problem);
    parallel_ranges(context.threads, conv.outputs, ceil_div(kStreamGrain, conv.taps() * count),
                    [&](int64_t begin, int64_t end) {
                      for (int64_t c = begin; c < end; ++c)
                        add_shares(conv, shares + c * conv.taps() * count, first, count, out + c * size);
                    });
  }
  if (conv.epilogue != nullptr) (*conv.epilogue)({index * conv.outputs, conv.outputs, 0, size});
}

}  // namespace

ConvMethod choose_transposed_method(Arithmetic arithmetic, const Convolution& conv) {
  return {ConvAlgorithm::kCol2im, choose_method(arithmetic, band_matmul(conv, 0, nullptr, band_size(conv)))};
}

void convolve_transposed(const Context& context, const Convolution& conv) {
  const int64_t count = conv.batch * conv.groups;
  if (count * conv.outputs * conv.output_size() == 0) return;
  const bool in_parallel = count >= context.threads;
  parallel_for(in_parallel ? context.threads : 1, count,
               [&](int64_t i) { convolve_group({in_parallel ? 1 : context.threads, context.arithmetic}, conv, i); });
}

}  // namespace milrun::kernels
