// The transforms of Winograd's F(m x m, 3 x 3), for m = 2 and m = 4. A tile of m + 2 by m + 2 inputs becomes as many
// points, and so does a filter. Each vector holds neighbouring channels.
#pragma once

#include <array>
#include <cstdint>

namespace milrun::kernels {

inline constexpr int kMostWinogradPoints = 36;

struct WinogradTransforms {
  int size;  ///< m

  int points() const { return (size + 2) * (size + 2); }

  /// `inputs` has a pointer for each position of the tile. `factors` has one for each channel, or is null.
  void (*to_points)(const float* const* inputs, const float* factors, std::int64_t channels, float* points,
                    std::int64_t point_stride);
  /// `outputs` has a pointer for each position. It returns whether all the results are finite.
  bool (*to_outputs)(const float* sums, std::int64_t point_stride, const float* bias, std::int64_t channels,
                     float* const* outputs);
  /// `taps` has the channels of each of the nine taps in turn.
  void (*filter_to_points)(const float* taps, const float* factors, std::int64_t channels, float* points,
                           std::int64_t point_stride);
};

WinogradTransforms winograd_transforms(int size);

}  // namespace milrun::kernels
