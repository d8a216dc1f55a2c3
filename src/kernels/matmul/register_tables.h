// The inner loops of the ternary product for AVX-512, where a table fits in a register.
//
// For three depths of one row, a table holds all 27 signed sums of the activations, in int16. One shuffle looks it up
// for 32 lines of the weights, so 96 weights cost a shuffle and an add. The rounding is that of sum_tables.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/matmul/noise_guard.h"
#include "kernels/matmul/ternary_weights.h"

namespace milrun::kernels {

/// Six rows by four vectors of lines take 24 of the 32 registers.
inline constexpr int64_t kLookupRows = 6;
inline constexpr int64_t kLookupLines = 128;
/// For one block of kLookupLines lines.
inline constexpr int64_t kLookupBytes = 48 * kLookupLines;
/// The indices of 1024 lines then take 400 kB, and stay in L2.
inline constexpr int64_t kMostLookupBlocks = 8;

/// Some blocks of some lines of the weights, padded to a multiple of kLookupLines lines.
struct Lookups {
  int64_t lines = 0;
  int64_t blocks = 0;
  std::byte* indices = nullptr;  ///< [block, lines / kLookupLines, kLookupBytes]
  float* scales = nullptr;       ///< [block, line]
};

/// At most kLookupRows rows times all of `weights`.
struct LookupProduct {
  const float* activations = nullptr;
  int64_t row_stride = 0;
  int64_t rows = 0;
  const float* weight_sizes = nullptr;  ///< Per depth, as Balance::for_activations.
  Lookups weights;
  /// Room for an even number of rows of `weights.lines` results.
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulates = false;  ///< Else the sums start from the bias, which may be null.
  const float* bias = nullptr;
  /// One step for each block, not each pass. That saves a twentieth of the time, and costs 10 dB.
  bool is_coarse = false;
  TableNoise* noise = nullptr;  ///< Per row, added to.
};

/// Both are null on other instruction sets.
struct RegisterTableKernels {
  /// Fills `out.indices` from `lines` lines that are `stride` bytes apart.
  void (*find_indices)(const std::array<int, 4>& signs, const std::uint8_t* stored, int64_t stride, int64_t lines,
                       const Lookups& out) = nullptr;
  void (*multiply)(const LookupProduct&) = nullptr;
};

RegisterTableKernels register_table_kernels();

/// `gemm_ternary_lut`, by those kernels. `guard` may be null.
bool multiply_by_register_tables(const Context& context, const Matmul& problem, const TernaryWeights& weights,
                                 std::span<const float> sizes, NoiseGuard* guard);

}  // namespace milrun::kernels
