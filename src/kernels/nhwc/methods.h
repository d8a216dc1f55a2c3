// The methods among which nhwc/conv.cpp chooses, and what they share. All tensors here have their channels last.
#pragma once

#include <vector>

#include "kernels/conv.h"

namespace milrun::kernels {

/// A convolution as a matmul sees it. A row of A is the window of one output position, and a row of B is the filter of
/// one output channel. Both run over the taps, and within each tap over the input channels of one group.
class WindowMatmul {
 public:
  struct Windows final : RowSource {
    explicit Windows(const Convolution& conv) : conv(conv) {}
    void read(Range rows, Range columns, float* out, int64_t stride) const override;
    const float* find(Range rows, Range columns) const override;

    const Convolution& conv;
  };

  /// It leaves out the taps that only ever meet the pad. If `filled_inputs` is given, zeros fill each tap of the
  /// filters to that many channels, and only they are of use.
  WindowMatmul(const Convolution& conv, int64_t group, int64_t filled_inputs = 0);
  /// For one phase of a transposed convolution, which `conv` describes as a plain one. `taps` are those of the filters.
  WindowMatmul(const Convolution& conv, std::vector<int64_t> taps, int64_t all_taps, const CacheKey& key);
  WindowMatmul(const WindowMatmul&) = delete;
  WindowMatmul& operator=(const WindowMatmul&) = delete;

  /// It has the bias, but no epilogue, and writes to the group's channels of `conv.out`.
  Matmul problem() const;
  /// With the taps that are kept.
  const Convolution& conv() const { return conv_; }

 private:
  struct Filters final : RowSource {
    void read(Range rows, Range columns, float* out, int64_t stride) const override;

    Matrix weights;  ///< A row for each output channel, or for each input channel if `is_transposed`.
    bool is_transposed = false;
    int64_t inputs = 0;
    int64_t filled_inputs = 0;
    int64_t all_taps = 0;
    std::vector<int64_t> taps;
  };

  Convolution conv_;
  Windows windows_{conv_};
  Filters filters_;
};

/// The same convolution without the taps, at either end of a short axis, that only ever meet the pad. `firsts` gets the
/// first tap that each axis keeps.
Convolution without_dead_taps(Convolution conv, std::array<int64_t, 3>* firsts = nullptr);

/// The zeros that stand for a position in the pad, in a buffer of this thread's.
const float* pad_zeros(int64_t count);

// direct.cpp
/// The fewest input channels that these two take.
inline constexpr int64_t kLeastDirectChannels = 16;
/// Whether a vector holds whole groups, each with as many outputs as inputs.
bool has_narrow_groups(const Convolution& conv);
/// For those, and for groups of one input channel. Each vector holds neighbouring channels.
void convolve_nhwc_depthwise(const Context& context, const Convolution& conv);
/// For too few output channels to fill a vector. Each vector holds input channels, which are summed at the end.
void convolve_nhwc_dots(const Context& context, const Convolution& conv);

// small_filters.cpp
/// Whether the images have at most two dimensions, and each filter has several taps but few weights.
bool has_small_filters(const Convolution& conv);
void convolve_small_filters(const Context& context, const Convolution& conv);

// levels.cpp
/// For a convolution whose matmul `suits_exact_int8`.
void convolve_levels(const Context& context, const Convolution& given);

// winograd.cpp
/// The Winograd method that should be quicker than `direct`, if there is one.
std::optional<ConvMethod> choose_winograd(Arithmetic arithmetic, const WindowMatmul& windows, MatmulMethod direct);
/// Returns false, with the result unspecified, if it declines the values. A transform mixes the inputs of a tile, so an
/// infinity would reach outputs whose taps never read it.
bool convolve_winograd(const Context& context, const WindowMatmul& windows, const Matmul& problem, ConvMethod method);

}  // namespace milrun::kernels
