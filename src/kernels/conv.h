// Convolution in one to three dimensions, on [batch, channels, spatial...] tensors.
#pragma once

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
  kWinograd,   ///< F(2x2, 3x3). If a result is not finite, im2col does the work again.
  kIm2col,
  kCol2im,  ///< For every transposed convolution.
};

/// With fewer outputs in a channel, reading the 16/9 times larger weights costs more than Winograd's method saves.
inline constexpr int64_t kLeastWinogradOutputs = 144;
/// The transform makes 16 values of each 9 weights, and keeps them as floats and again in int16: 16/9 * (4 + 2) bytes.
inline constexpr int64_t kWinogradBytes = 11;

struct ConvMethod {
  ConvAlgorithm algorithm;
  /// Not set for kDepthwise, nor for kWinograd, whose matmuls choose once the weights have been transformed.
  std::optional<MatmulMethod> matmul;
};

/// A short name, such as "winograd" or "im2col+gemm-int16".
std::string to_string(const ConvMethod& method);

struct Convolution {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t inputs = 1;            ///< Channels per group.
  int64_t outputs = 1;           ///< Channels per group.
  std::array<ConvAxis, 3> axes;  ///< With fewer dimensions, the first ones keep their defaults.
  const float* x = nullptr;
  /// Only `data` or `stored` is set. It is [all outputs, inputs, taps...], or [all inputs, outputs, taps...] if
  /// transposed.
  Matrix weight;
  const float* bias = nullptr;  ///< May be null.
  float* out = nullptr;
  /// May be null. Called once for each finished tile of `out`, seen as one row per image and channel.
  const TileCallback* epilogue = nullptr;
  /// What was chosen for these sizes, this weight and this arithmetic. If it is not set, the kernel chooses.
  std::optional<ConvMethod> method;

  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  int64_t input_size() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_size() const { return axes[0].output * axes[1].output * axes[2].output; }

  /// The weights of one group, with the given strides.
  Matrix weights_of(int64_t group, int64_t row_stride, int64_t k_stride) const {
    const int64_t first = group * inputs * outputs * taps();
    return {weight.stored != nullptr ? nullptr : weight.data + first, row_stride, k_stride, weight.stored, first};
  }
};

/// These look only at the sizes and at `weight.stored`, as the choice of a matmul's method does.
ConvMethod choose_method(Arithmetic arithmetic, const Convolution& conv);
ConvMethod choose_transposed_method(Arithmetic arithmetic, const Convolution& conv);

void convolve(const Context& context, const Convolution& conv);
void convolve_transposed(const Context& context, const Convolution& conv);

}  // namespace milrun::kernels
