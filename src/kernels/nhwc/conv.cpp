// Convolution with the channels last. Each position is then a row of a matmul, whose filters are prepacked as panels,
// and a vector holds neighbouring channels however small the image is. This file chooses the method, and holds those
// that are plain GEMMs.
#include "kernels/conv.h"

#include <algorithm>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/conv/methods.h"
#include "kernels/copy.h"
#include "kernels/matmul/methods.h"
#include "kernels/nhwc/methods.h"
#include "kernels/prepack.h"

namespace milrun::kernels {
namespace {

Matmul pointwise_matmul(const Convolution& conv, int64_t group) {
  return {.m = conv.batch * conv.output_size(),
          .n = conv.outputs,
          .k = conv.inputs,
          .a = Matrix::row_major(conv.x != nullptr ? conv.x + group * conv.inputs : nullptr, conv.x_stride),
          .b = conv.weights_of(group, conv.inputs, 1),
          .out = conv.out != nullptr ? conv.out + group * conv.outputs : nullptr,
          .out_stride = conv.groups * conv.outputs,
          .column_bias = conv.bias != nullptr ? conv.bias + group * conv.outputs : nullptr,
          .grid = conv.grid};
}

void multiply_nhwc_group(const Context& context, const Convolution& conv, ConvMethod method, int64_t group) {
  const auto shifted = [&](const Tile& tile) {
    (*conv.epilogue)({tile.row, tile.rows, group * conv.outputs + tile.column, tile.columns});
  };
  const TileCallback epilogue(shifted);
  std::optional<WindowMatmul> windows;
  if (method.algorithm != ConvAlgorithm::kPointwise) windows.emplace(conv, group);
  Matmul problem = windows ? windows->problem() : pointwise_matmul(conv, group);
  problem.epilogue = conv.epilogue != nullptr ? &epilogue : nullptr;
  problem.clamp = conv.clamp;
  problem.method = method.matmul;
  if (method.algorithm == ConvAlgorithm::kWinograd2 || method.algorithm == ConvAlgorithm::kWinograd4) {
    if (convolve_winograd(context, *windows, problem, method)) return;
    problem.method = MatmulMethod::kGemmFp32;
    problem.may_prepack = false;
  }
  matmul(context, problem);
}

void finish_all(const Context& context, const Convolution& conv) {
  if (conv.epilogue == nullptr) return;
  const int64_t channels = conv.groups * conv.outputs;
  parallel_ranges(context.threads, conv.batch * conv.output_size(), ceil_div(kStreamGrain, channels),
                  [&](int64_t begin, int64_t end) { (*conv.epilogue)({begin, end - begin, 0, channels}); });
}

/// For filters that may not be prepacked, since the channels-first kernels read them in their stored order, and for
/// groups too narrow to fill a vector.
void convolve_between_transposes(const Context& context, const Convolution& conv, bool is_transposed) {
  const Shape x_shape{conv.batch, conv.groups * conv.inputs, conv.input_size()};
  const Shape out_shape{conv.batch, conv.groups * conv.outputs, conv.output_size()};
  thread_local Buffer scratch;
  auto* x = scratch.reserve_for<float>(checked_add(x_shape.count(), out_shape.count()));
  const auto channels_last = [](const Shape& shape, int64_t stride, const float* data) {
    return TensorRef{{DType::kFp32, shape}, {shape[2] * stride, 1, stride}, const_cast<float*>(data)};
  };
  copy(context, channels_last(x_shape, conv.x_stride, conv.x), TensorRef::dense(DType::kFp32, x_shape, x));
  Convolution first = conv;
  first.x = x;
  first.out = x + x_shape.count();
  first.epilogue = nullptr;
  first.method.reset();
  (is_transposed ? convolve_transposed : convolve)(context, first);
  copy(context, TensorRef::dense(DType::kFp32, out_shape, first.out), channels_last(out_shape, out_shape[1], conv.out));
  finish_all(context, conv);
}

bool may_gather_windows(const Convolution& conv) {
  constexpr int64_t kLeastOutputs = 8;
  return conv.weight.stored != nullptr && may_prepack(*conv.weight.stored, Prepack::kGemm) &&
         conv.outputs >= kLeastOutputs && conv.inputs > 0 && conv.input_size() > 0;
}

/// The outputs of a transposed convolution whose positions leave the same remainders by the strides. They use every
/// stride-th tap, and are a plain convolution with those taps reversed.
class Phase {
 public:
  Phase(const Convolution& whole, const Shape& remainders) : whole_(whole), remainders_(remainders), conv_(whole) {
    Shape firsts = remainders;
    for (int i = 0; i < 3; ++i) {
      const ConvAxis& axis = whole.axes.at(i);
      firsts[i] = (remainders[i] + axis.pad) % axis.stride;
      const int64_t taps = ceil_div(std::max<int64_t>(axis.taps - firsts[i], 0), axis.stride);
      conv_.axes.at(i) = {.input = axis.input,
                          .output = ceil_div(std::max<int64_t>(axis.output - remainders[i], 0), axis.stride),
                          .taps = taps,
                          .pad = taps - 1 - (remainders[i] + axis.pad) / axis.stride};
    }
    const Shape counts{conv_.axes[0].taps, conv_.axes[1].taps, conv_.axes[2].taps};
    std::vector<int64_t> taps;
    for (int64_t i = counts.count() - 1; i >= 0; --i) {
      const Shape index = unflatten(i, counts);
      int64_t& tap = taps.emplace_back(0);
      for (int axis = 0; axis < 3; ++axis)
        tap = tap * whole.axes.at(axis).taps + firsts[axis] + index[axis] * whole.axes.at(axis).stride;
    }
    const CacheKey key{
        -3, firsts[0], firsts[1], firsts[2], whole.axes[0].stride, whole.axes[1].stride, whole.axes[2].stride};
    windows_.emplace(conv_, std::move(taps), whole.taps(), key);
  }

  Matmul problem() const { return windows_->problem(); }

  void run(const Context& context) const {
    Matmul matmul_of_phase = problem();
    thread_local Buffer scratch;
    matmul_of_phase.out = scratch.reserve_for<float>(matmul_of_phase.m * matmul_of_phase.n);
    const auto spread = [&](const Tile& tile) { place_outputs(matmul_of_phase.out, tile); };
    const TileCallback callback(spread);
    matmul_of_phase.epilogue = &callback;
    matmul(context, matmul_of_phase);
  }

 private:
  void place_outputs(const float* results, const Tile& tile) const {
    const Shape sizes{conv_.batch, conv_.axes[0].output, conv_.axes[1].output, conv_.axes[2].output};
    const int64_t channels = conv_.outputs;
    for (int64_t row = tile.row; row < tile.row + tile.rows;) {
      const Shape at = unflatten(row, sizes);
      int64_t position = at[0];
      for (int i = 0; i < 3; ++i)
        position = position * whole_.axes.at(i).output + remainders_[i] + at[i + 1] * whole_.axes.at(i).stride;
      const TensorType type{DType::kFp32, {std::min(sizes[3] - at[3], tile.row + tile.rows - row), tile.columns}};
      copy({}, {type, {channels, 1}, const_cast<float*>(results + row * channels + tile.column)},
           {type, {whole_.axes[2].stride * channels, 1}, whole_.out + position * channels + tile.column});
      row += type.shape[0];
    }
  }

  const Convolution& whole_;
  Shape remainders_;
  Convolution conv_;
  std::optional<WindowMatmul> windows_;
};

/// Whether a copy of the input with its pad is not much larger than the input, and its windows use much of it.
bool pads_little(const Convolution& conv) {
  return conv.taps() > 1 && std::ranges::all_of(conv.axes, [](const ConvAxis& axis) {
           return (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation < 2 * axis.input + 8;
         });
}

Shape strides_of(const Convolution& conv) { return {conv.axes[0].stride, conv.axes[1].stride, conv.axes[2].stride}; }

}  // namespace

ConvMethod choose_nhwc_method(Arithmetic arithmetic, const Convolution& conv) {
  constexpr int64_t kMostDirectOutputs = 7;
  const bool is_direct = conv.weight.stored != nullptr && conv.outputs <= kMostDirectOutputs && conv.outputs > 0 &&
                         conv.groups * conv.inputs >= kLeastDirectChannels;
  if (is_direct && conv.inputs == 1) return {ConvAlgorithm::kDepthwise};
  const bool is_small = may_gather_windows(conv) && conv.output_size() > 0 && has_small_filters(conv);
  constexpr int64_t kLeastGroupOutputs = 12;
  if (is_small && conv.groups > 1 && conv.outputs >= kLeastGroupOutputs) return {ConvAlgorithm::kSmallFilters};
  if (conv.weight.stored != nullptr && conv.groups * conv.inputs >= kLeastDirectChannels && has_narrow_groups(conv))
    return {ConvAlgorithm::kNarrowGroups};
  if (conv.is_pointwise() && (conv.groups == 1 || conv.outputs > kMostDirectOutputs))
    return {ConvAlgorithm::kPointwise, choose_method(arithmetic, pointwise_matmul(conv, 0))};
  if (is_direct && conv.groups == 1) return {ConvAlgorithm::kDots};
  if (!may_gather_windows(conv) || conv.output_size() == 0) return {ConvAlgorithm::kChannelsFirst};
  const WindowMatmul windows(conv, 0);
  MatmulMethod direct = choose_method(arithmetic, windows.problem());
  // Few channels mean raw pixels or samples. Edge filters cancel most of those, and the noise guard would refuse int16.
  if (direct == MatmulMethod::kGemmInt16 && conv.groups * conv.inputs <= 4) direct = MatmulMethod::kGemmFp32;
  // int8 makes up for gathering the windows only if they are long.
  constexpr int64_t kShortWindow = 36;
  if (is_small && conv.inputs <= 4 && (direct == MatmulMethod::kGemmFp32 || conv.inputs * conv.taps() <= kShortWindow))
    return {ConvAlgorithm::kSmallFilters};
  return choose_winograd(arithmetic, windows, direct).value_or(ConvMethod{ConvAlgorithm::kIm2col, direct});
}

void convolve_nhwc(const Context& context, const Convolution& conv) {
  if (conv.batch * conv.outputs * conv.output_size() == 0) return;
  const ConvMethod method = conv.method ? *conv.method : choose_nhwc_method(context.arithmetic, conv);
  if (method.algorithm == ConvAlgorithm::kDepthwise || method.algorithm == ConvAlgorithm::kNarrowGroups)
    return convolve_nhwc_depthwise(context, conv);
  if (method.algorithm == ConvAlgorithm::kSmallFilters) return convolve_small_filters(context, conv);
  if (method.algorithm == ConvAlgorithm::kDots) return convolve_nhwc_dots(context, conv);
  if (method.algorithm == ConvAlgorithm::kChannelsFirst) return convolve_between_transposes(context, conv, false);
  if (method.algorithm == ConvAlgorithm::kIm2col && method.matmul == MatmulMethod::kGemmExactInt8 && pads_little(conv))
    return convolve_levels(context, conv);
  if (conv.groups == 1) return multiply_nhwc_group(context, conv, method, 0);
  share_tasks(context, conv.groups, conv.batch * conv.output_size() * conv.outputs * conv.inputs * conv.taps(),
              [&](const Context& own, int64_t group) { multiply_nhwc_group(own, conv, method, group); });
}

ConvMethod choose_nhwc_transposed_method(Arithmetic arithmetic, const Convolution& conv) {
  const auto has_phases = [](const ConvAxis& axis) {
    return axis.dilation == 1 && axis.pad >= 0 && axis.stride <= axis.taps;
  };
  // Each phase reads all the filters to pack its own, so the time grows with the square of their number.
  constexpr int64_t kMostPhases = 64;
  if (conv.groups != 1 || !may_gather_windows(conv) || !std::ranges::all_of(conv.axes, has_phases) ||
      strides_of(conv).count() > kMostPhases)
    return {ConvAlgorithm::kChannelsFirst};
  return {ConvAlgorithm::kPhases, choose_method(arithmetic, Phase(conv, {0, 0, 0}).problem())};
}

void convolve_nhwc_transposed(const Context& context, const Convolution& conv) {
  if (conv.batch * conv.outputs * conv.output_size() == 0) return;
  const ConvMethod method = conv.method ? *conv.method : choose_nhwc_transposed_method(context.arithmetic, conv);
  if (method.algorithm == ConvAlgorithm::kChannelsFirst) return convolve_between_transposes(context, conv, true);
  Shape remainders{0, 0, 0};
  do {
    Phase(conv, remainders).run(context);
  } while (next_index(remainders, strides_of(conv)));
  finish_all(context, conv);
}

}  // namespace milrun::kernels
