// Convolution in one to three dimensions, on [batch, channels, spatial...] tensors. The functions named "nhwc" take
// and give [batch, spatial..., channels], which is quicker wherever there are enough channels to fill a vector.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// Output o reads input o * stride + tap * dilation - pad. In a transposed convolution, input o adds to that output.
struct ConvAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
};

enum class ConvAlgorithm : std::uint8_t {
  kDepthwise,  ///< One input channel a group. It needs no matmul.
  kPointwise,  ///< One tap, so the input is a matrix as it lies.
  kIm2col,
  kCol2im,  ///< For every transposed convolution whose channels are first.

  // These are for channels last.
  kWinograd2,      ///< F(2x2, 3x3). If it declines the values, im2col does the work in fp32.
  kWinograd4,      ///< F(4x4, 3x3), likewise.
  kDots,           ///< For a few output channels. It needs no matmul.
  kNarrowGroups,   ///< For groups that fit in a vector. It needs no matmul.
  kSmallFilters,   ///< For first layers, and groups of a vector or two. It needs no matmul.
  kPhases,         ///< A transposed convolution, as one plain one for each remainder of a position by the stride.
  kChannelsFirst,  ///< One of the first four, between two transposes.
};

/// With fewer positions, reading the larger filters costs more than Winograd's method saves.
inline constexpr int64_t kLeastWinogradOutputs = 144;
/// F(4x4, 3x3) keeps four floats for each weight, so it is only for small filters.
inline constexpr int64_t kMostWinograd4Weights = 64 * 64 * 9;

struct ConvMethod {
  ConvAlgorithm algorithm;
  std::optional<MatmulMethod> matmul;
};

/// A short name, such as "depthwise" or "im2col+gemm-int16".
std::string to_string(const ConvMethod& method);

struct Convolution {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;            ///< Channels per group.
  int64_t outputs = 1;           ///< Channels per group.
  std::array<ConvAxis, 3> axes;  ///< With fewer dimensions, the first ones keep their defaults.
  const float* x = nullptr;
  int64_t x_stride = 0;      ///< Between positions, if the channels are last.
  std::optional<Grid> grid;  ///< Of `x`, if it is known to have one.
  /// Only `data` or `stored` is set. It is [all outputs, inputs, taps...], or [all inputs, outputs, taps...] if
  /// transposed.
  Matrix weight;
  const float* bias = nullptr;  ///< May be null.
  float* out = nullptr;
  /// May be null. Called for each finished tile of `out`, seen as one row per image and channel, or one per image and
  /// position if the channels are last.
  const TileCallback* epilogue = nullptr;
  std::optional<Clamp> clamp;  ///< As for a Matmul.
  /// What was chosen for these sizes, this weight and this arithmetic. If it is not set, the kernel chooses.
  std::optional<ConvMethod> method;

  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  int64_t input_size() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_size() const { return axes[0].output * axes[1].output * axes[2].output; }

  bool is_pointwise() const {
    return std::ranges::all_of(axes, [](const ConvAxis& axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.pad == 0 && axis.output == axis.input;
    });
  }

  /// The weights of one group, with the given strides.
  Matrix weights_of(int64_t group, int64_t row_stride, int64_t k_stride) const {
    const int64_t first = group * inputs * outputs * taps();
    return {weight.stored != nullptr ? nullptr : weight.data + first, row_stride, k_stride, weight.stored, first};
  }
};

/// These look only at the sizes and at `weight.stored`, as the choice of a matmul's method does.
ConvMethod choose_method(Arithmetic arithmetic, const Convolution& conv);
ConvMethod choose_transposed_method(Arithmetic arithmetic, const Convolution& conv);
ConvMethod choose_nhwc_method(Arithmetic arithmetic, const Convolution& conv);
ConvMethod choose_nhwc_transposed_method(Arithmetic arithmetic, const Convolution& conv);

void convolve(const Context& context, const Convolution& conv);
void convolve_transposed(const Context& context, const Convolution& conv);
void convolve_nhwc(const Context& context, const Convolution& conv);
void convolve_nhwc_transposed(const Context& context, const Convolution& conv);

}  // namespace milrun::kernels
