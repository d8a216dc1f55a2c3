// What the two LUT GEMMs for AVX-512 share with the code that divides their work.
#pragma once

#include <cstddef>

#include "kernels/matmul/ternary.h"

namespace milrun::kernels {

/// Six rows by two vectors of channels take 24 of the 32 registers, for the sums of a pass and those of its block. With
/// four vectors the latter have to be kept in memory, and the lookups take 15% longer.
inline constexpr int64_t kLookupRows = 6;
inline constexpr int64_t kLookupChannels = 64;
/// The indices for one block of kLookupChannels channels: 4 passes of 6 pairs of bytes for each.
inline constexpr int64_t kLookupBytes = 48 * kLookupChannels;
/// The indices of this many channels and blocks take 400 kB, and stay in L2.
inline constexpr int64_t kMostLookupChannels = 1024;
inline constexpr int64_t kMostLookupBlocks = 8;

/// Some blocks of some channels, which are filled up to a multiple of kLookupChannels.
struct Lookups {
  int64_t channels = 0;
  int64_t blocks = 0;
  std::byte* indices = nullptr;  ///< [block, channels / kLookupChannels, kLookupBytes]
  float* scales = nullptr;       ///< [block, channel]
};

/// At most kLookupRows rows times all of `weights`.
struct LutRows {
  const float* activations = nullptr;
  int64_t row_stride = 0;
  int64_t rows = 0;
  const float* weight_rms = nullptr;  ///< Per column, as Equalization::for_activations.
  Lookups weights;
  /// Room for an even number of rows of `weights.channels` results.
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulates = false;  ///< Else the sums start from the bias, which may be null.
  const float* bias = nullptr;
  /// One scale for each block, and not for each pass. That saves a twentieth of the time, and costs 10 dB.
  bool is_coarse = false;
  TableNoise* noise = nullptr;  ///< Per row, added to.
};

/// Both are null on other instruction sets.
struct RegisterLutKernels {
  /// Fills `out.indices` from `channels` channels that are `stride` bytes apart.
  void (*find_indices)(const std::array<int, 4>& signs, const std::uint8_t* stored, int64_t stride, int64_t channels,
                       const Lookups& out) = nullptr;
  void (*multiply)(const LutRows&) = nullptr;
};

/// ternary_byte_luts.cpp, for Arithmetic::kAsInt8. They are null unless the CPU also has AVX-512 VBMI.
RegisterLutKernels byte_lut_kernels();

}  // namespace milrun::kernels
