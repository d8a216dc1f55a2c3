// The operands of a convolution's GEMM. The windows are gathered a few rows at a time, just before they are quantized,
// so this im2col never leaves L1. The filters are reordered once, when they are prepacked.
#include <algorithm>

#include "core/buffer.h"
#include "core/checked.h"
#include "kernels/nhwc/methods.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nhwc/windows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

/// Copies `count` floats of each of some rows, or writes zeros if `from` is null.
HWY_INLINE void copy_pieces(const float* from, int64_t from_stride, int64_t rows, int64_t count, float* to,
                            int64_t to_stride) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  const int64_t whole = count / kLanes * kLanes;
  const FirstLanes rest(count - whole);
  if (from == nullptr) {
    for (; rows > 0; --rows, to += to_stride) {
      for (int64_t i = 0; i < whole; i += kLanes) {
        hn::StoreU(hn::Zero(d), d, to + i);
        asm volatile("");  // A call of memset, which the compiler would make of this loop, is slow to start.
      }
      if (whole < count) rest.store(hn::Zero(d), to + whole);
    }
    return;
  }
  for (; rows > 0; --rows, from += from_stride, to += to_stride) {
    for (int64_t i = 0; i < whole; i += kLanes) {
      hn::StoreU(hn::LoadU(d, from + i), d, to + i);
      asm volatile("");
    }
    if (whole < count) rest.store(rest.load(from + whole), to + whole);
  }
}

/// Neighbouring outputs along the width.
struct OutputRun {
  const float* image;
  int64_t z;
  int64_t y;
  int64_t x;
  int64_t count;
};

/// Gathers elements [first, end) of one row of taps, whose inputs are in `row`, or in the pad if that is null.
HWY_INLINE void gather_tap_row(const Convolution& conv, const float* row, const OutputRun& run, int64_t first,
                               int64_t end, float* out, int64_t stride) {
  if (row == nullptr) return copy_pieces(nullptr, 0, run.count, end - first, out, stride);
  const ConvAxis& width = conv.axes[2];
  const int64_t step = width.stride * conv.x_stride;
  const int64_t left = run.x * width.stride - width.pad;
  const int64_t right = left + (run.count - 1) * width.stride + (width.taps - 1) * width.dilation;
  if (width.dilation * conv.x_stride == conv.inputs && left >= 0 && right < width.input)
    return copy_pieces(row + left * conv.x_stride + first, step, run.count, end - first, out, stride);
  for (int64_t tap = first == 0 ? 0 : first / conv.inputs; first < end; ++tap) {
    const int64_t count = std::min(end, (tap + 1) * conv.inputs) - first;
    const int64_t start = left + tap * width.dilation;
    int64_t begin = 0;
    int64_t stop = run.count;
    while (begin < stop && start + begin * width.stride < 0) ++begin;
    while (stop > begin && start + (stop - 1) * width.stride >= width.input) --stop;
    copy_pieces(nullptr, 0, begin, count, out, stride);
    if (begin < stop) {
      copy_pieces(row + (start + begin * width.stride) * conv.x_stride + (first - tap * conv.inputs), step,
                  stop - begin, count, out + begin * stride, stride);
    }
    copy_pieces(nullptr, 0, run.count - stop, count, out + stop * stride, stride);
    first += count;
    out += count;
  }
}

}  // namespace

void gather_windows(const Convolution& given, Range rows, Range columns, float* out, int64_t stride) {
  const Convolution conv = given;
  const auto& [depth, height, width] = conv.axes;
  const int64_t row_size = width.taps * conv.inputs;
  const int64_t first_tap_row = columns.first == 0 ? 0 : columns.first / row_size;
  const int64_t first_tap_z = first_tap_row < height.taps ? 0 : first_tap_row / height.taps;
  const bool splits = width.taps > 1 && conv.inputs < 32 && width.dilation * conv.x_stride == conv.inputs;
  const auto outputs_before = [&](int64_t input) {
    return input <= 0 ? 0 : std::min(width.output, ceil_div(input, width.stride));
  };
  const int64_t first_inner = splits ? outputs_before(width.pad) : 0;
  const int64_t inner_end = splits ? outputs_before(width.input + width.pad - width.taps + 1) : 0;
  for (int64_t position = rows.first; position < rows.end();) {
    const int64_t output_row = position / width.output;
    const int64_t slab = output_row < height.output ? 0 : output_row / height.output;
    const int64_t image = slab < depth.output ? 0 : slab / depth.output;
    OutputRun run{conv.x + image * conv.input_size() * conv.x_stride, slab - image * depth.output,
                  output_row - slab * height.output, position - output_row * width.output};
    // The outputs whose windows reach into the pad make runs of their own, so that the others are copied in one piece.
    const int64_t end = run.x < first_inner ? first_inner : run.x < inner_end ? inner_end : width.output;
    run.count = std::min(rows.end() - position, end - run.x);
    int64_t tap_z = first_tap_z;
    int64_t tap_y = first_tap_row - tap_z * height.taps;
    for (int64_t start = first_tap_row * row_size; start < columns.end(); start += row_size) {
      const int64_t z = run.z * depth.stride + tap_z * depth.dilation - depth.pad;
      const int64_t y = run.y * height.stride + tap_y * height.dilation - height.pad;
      const bool is_inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
      const int64_t first = std::max(columns.first, start);
      gather_tap_row(conv, is_inside ? run.image + (z * height.input + y) * width.input * conv.x_stride : nullptr, run,
                     first - start, std::min(columns.end() - start, row_size), out + (first - columns.first), stride);
      if (++tap_y < height.taps) continue;
      tap_y = 0;
      ++tap_z;
    }
    position += run.count;
    out += run.count * stride;
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(gather_windows);

/// How many outputs find an input, and not the pad, under that tap.
int64_t live_outputs(const ConvAxis& axis, int64_t tap) {
  const int64_t start = tap * axis.dilation - axis.pad;
  const auto before = [&](int64_t input) {
    return input <= start ? 0 : std::min(axis.output, ceil_div(input - start, axis.stride));
  };
  return before(axis.input) - before(0);
}

/// Whether over a quarter of all that the windows hold is pad.
bool is_mostly_pad(const Convolution& conv) {
  double share = 1;
  for (const ConvAxis& axis : conv.axes) {
    double live = 0;
    for (int64_t tap = 0; tap < axis.taps; ++tap) live += static_cast<double>(live_outputs(axis, tap));
    share *= live / static_cast<double>(axis.taps * axis.output);
  }
  return share < 0.75;
}

}  // namespace

Convolution without_dead_taps(Convolution conv, std::array<int64_t, 3>* firsts) {
  if (firsts != nullptr) *firsts = {};
  for (size_t i = 0; i < conv.axes.size(); ++i) {
    ConvAxis& axis = conv.axes.at(i);
    // Each set of taps has its own copy of the filters. With a long axis, every short input would make another.
    constexpr int64_t kMostTaps = 3;
    if (axis.taps > kMostTaps) continue;
    int64_t first = 0;
    while (first + 1 < axis.taps && live_outputs(axis, first) == 0) ++first;
    while (axis.taps > first + 1 && live_outputs(axis, axis.taps - 1) == 0) --axis.taps;
    axis.taps -= first;
    axis.pad -= first * axis.dilation;
    if (firsts != nullptr) firsts->at(i) = first;
  }
  return conv;
}

const float* pad_zeros(int64_t count) {
  thread_local std::vector<float> zeros;
  if (std::ssize(zeros) < count) zeros.resize(count);
  return zeros.data();
}

WindowMatmul::WindowMatmul(const Convolution& conv, int64_t group, int64_t filled_inputs) {
  std::array<int64_t, 3> firsts{};
  conv_ = without_dead_taps(conv, &firsts);
  const Shape kept{conv_.axes[0].taps, conv_.axes[1].taps, conv_.axes[2].taps};
  Shape tap{0, 0, 0};
  do {
    filters_.taps.push_back(((firsts[0] + tap[0]) * conv.axes[1].taps + firsts[1] + tap[1]) * conv.axes[2].taps +
                            firsts[2] + tap[2]);
  } while (next_index(tap, kept));
  filters_.weights = conv.weights_of(group, conv.inputs * conv.taps(), 1);
  filters_.inputs = conv.inputs;
  filters_.filled_inputs = std::max(conv.inputs, filled_inputs);
  filters_.all_taps = conv.taps();
  const CacheKey key{-1, conv.groups, filters_.taps.front(), filters_.taps.back(), filters_.filled_inputs};
  filters_.cache = &cache_for(conv.weight.stored->derived, key, group, conv.groups);
  windows_.has_many_zeros = conv.inputs * conv_.taps() > 1024 && is_mostly_pad(conv_);
  if (conv.x != nullptr) conv_.x += group * conv.inputs;
  if (conv.out != nullptr) conv_.out += group * conv.outputs;
  if (conv.bias != nullptr) conv_.bias += group * conv.outputs;
}

WindowMatmul::WindowMatmul(const Convolution& conv, std::vector<int64_t> taps, int64_t all_taps, const CacheKey& key)
    : conv_(conv) {
  filters_.weights = conv.weight;
  filters_.weights.row_stride = conv.outputs * all_taps;
  filters_.is_transposed = true;
  filters_.inputs = conv.inputs;
  filters_.filled_inputs = conv.inputs;
  filters_.all_taps = all_taps;
  filters_.taps = std::move(taps);
  filters_.cache = &cache_for(conv.weight.stored->derived, key);
}

Matmul WindowMatmul::problem() const {
  const int64_t k = filters_.filled_inputs * std::ssize(filters_.taps);
  return {.m = conv_.batch * conv_.output_size(),
          .n = conv_.outputs,
          .k = k,
          .a = {.row_stride = conv_.axes[2].stride * conv_.x_stride, .source = &windows_},
          .b = {.row_stride = k, .stored = conv_.weight.stored, .source = &filters_},
          .out = conv_.out,
          .out_stride = conv_.groups * conv_.outputs,
          .column_bias = conv_.bias,
          .grid = conv_.grid};
}

void WindowMatmul::Windows::read(Range rows, Range columns, float* out, int64_t stride) const {
  HWY_DYNAMIC_DISPATCH(gather_windows)(conv, rows, columns, out, stride);
}

/// In one dimension, a window without dilation is one run of the input.
const float* WindowMatmul::Windows::find(Range rows, Range columns) const {
  const auto& [depth, height, width] = conv.axes;
  if (conv.output_size() != width.output || conv.input_size() != width.input || conv.taps() != width.taps ||
      depth.pad != 0 || height.pad != 0 || width.dilation * conv.x_stride != conv.inputs)
    return nullptr;
  const int64_t x = rows.first % width.output;
  const int64_t left = x * width.stride - width.pad;
  if (left < 0 || x + rows.count > width.output || left + (rows.count - 1) * width.stride + width.taps > width.input)
    return nullptr;
  return conv.x + (rows.first / width.output * width.input + left) * conv.x_stride + columns.first;
}

void WindowMatmul::Filters::read(Range rows, Range columns, float* out, int64_t stride) const {
  // A filter as it is stored has the taps of each input channel together. A transposed one is spread over all rows.
  const int64_t together = is_transposed ? rows.count : 1;
  const int64_t input_stride = together * all_taps;
  thread_local Buffer scratch;
  auto* stored = scratch.reserve_for<float>(inputs * input_stride);
  if (is_transposed) read_rows(weights, {0, inputs}, {rows.first * all_taps, input_stride}, stored, input_stride);
  for (int64_t row = 0; row < rows.count; ++row, out += stride) {
    if (!is_transposed) read_rows(weights, {rows.first + row, 1}, {0, inputs * all_taps}, stored, inputs * all_taps);
    if (!is_transposed && filled_inputs == inputs && columns.count == inputs * all_taps) {
      transpose(stored, all_taps, inputs, all_taps, out, inputs);
      continue;
    }
    for (int64_t k = columns.first, tap = k / filled_inputs; k < columns.end(); ++tap) {
      const float* from = stored + (is_transposed ? row * all_taps : 0) + taps[tap];
      for (const int64_t end = std::min(columns.end(), (tap + 1) * filled_inputs); k < end; ++k) {
        const int64_t channel = k - tap * filled_inputs;
        out[k - columns.first] = channel < inputs ? from[channel * input_stride] : 0;
      }
    }
  }
}

}  // namespace milrun::kernels
#endif
