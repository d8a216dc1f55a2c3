// The transforms of Winograd's F(m x m, 3 x 3), for m = 2 and m = 4. A tile of m + 2 by m + 2 inputs becomes as many
// points, and so does a filter. Each vector holds neighbouring channels.
#pragma once

#include <array>
#include <cstdint>

namespace milrun::kernels {

inline constexpr int kMostWinogradPoints = 36;

struct TileReport {
  bool is_finite = true;
  /// A bit for each output. Those of F(4x4) depend on inputs outside their windows, which cancel only to within about
  /// 3e-7 of the tile's largest sums. An output is faint if all its sums are under 1/1024 of the four corners'
  /// together, so the others keep about 80 dB.
  std::uint32_t faint_outputs = 0;
};

struct WinogradTransforms {
  int size;  ///< m

  int points() const { return (size + 2) * (size + 2); }

  /// `inputs` has a pointer for each position of the tile. `factors` has one for each channel, or is null.
  void (*to_points)(const float* const* inputs, const float* factors, std::int64_t channels, float* points,
                    std::int64_t point_stride);
  /// `outputs` has a pointer for each position.
  TileReport (*to_outputs)(const float* sums, std::int64_t point_stride, const float* bias, std::int64_t channels,
                           float* const* outputs);
  /// `taps` has the channels of each of the nine taps in turn.
  void (*filter_to_points)(const float* taps, const float* factors, std::int64_t channels, float* points,
                           std::int64_t point_stride);
};

WinogradTransforms winograd_transforms(int size);

}  // namespace milrun::kernels
