// The kernels that a device implements, and the settings that specialise them. gpu/params.h has their parameters.
#pragma once

#include <compare>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace milrun::backends {

enum class KernelName : std::uint8_t {
  kAttention,
  kAttentionMatrix,
  kCol2im,
  kDirectConv,
  kElementwise,
  kGather,
  kGemm,
  kGemmMatrix,
  kGemv,
  kMergeAttention,
  kNormalize,
  kPool,
  kReduce,
  kResize,
  kSoftmax,
  kSumParts,
};

/// Also the name of the kernel's source file.
constexpr std::string_view to_string(KernelName name) {
  constexpr std::string_view kNames[] = {
      "attention", "attention_matrix", "col2im",    "direct_conv", "elementwise", "gather", "gemm",    "gemm_matrix",
      "gemv",      "merge_attention",  "normalize", "pool",        "reduce",      "resize", "softmax", "sum_parts"};
  return kNames[static_cast<int>(name)];
}

/// What is fixed when a kernel is compiled. The kernel that reads a setting explains it. One that is not set is 0.
enum class Setting : std::uint8_t {
  kThreads,
  kSubgroupSize,
  kRounds,
  kRank,
  kMode,

  // A weight in its stored form.
  kStorage,
  kBits,
  kTable,
  kTableTerms,
  kHasVectors,
  kScales,
  kScaleTerms,
  kHasOffsets,
  kOutliers,
  kRoundsWeights,

  // Layers.
  kHasBias,
  kStages,
  kReadingA,
  kReadingB,
  kRowsAreAdjacent,
  kIsSplit,
  kRows,
  kColumns,
  kThreadRows,
  kChunk,
  kMatrixRows,
  kMatrixColumns,
  kMatrixDepth,

  // Attention.
  kKeyStorage,
  kValueStorage,
  kKeysAreTransposed,
  kValuesAreTransposed,

  // Slices.
  kTeam,
  kTeamIsAdjacent,
  kSliceRank,
  kIsInteger,
  kIsCentered,
  kHasGamma,

  // Element-wise programs.
  kHalves,
  kLowOpcodes,
  kHighOpcodes,
  kInstructionCount,
  /// The first of kernels::kMaxInstructions, so it comes last.
  kInstruction,
};

/// How an array holds its elements.
enum class Storage : std::uint8_t { kNone, kWords, kHalves, kUnsigned, kSigned };

/// How a GEMM reads eight neighbours along K, and which of them neighbouring threads take.
enum class Reading : std::uint8_t {
  kVectors,     ///< In one aligned load.
  kAlongDepth,  ///< One by one. Neighbouring threads share a row.
  kAlongRows,   ///< One by one. Neighbouring threads take neighbouring rows.
  kWindows,     ///< As kAlongRows, and a row is the window of a convolution.
};

enum class MaskKind : std::uint8_t { kNone, kAdds, kFills, kBooleans, kFillingBooleans };

enum class GatherKind : std::uint8_t { kEverything, kSlices, kElements };

struct Kernel {
  using Settings = std::vector<std::pair<Setting, std::uint32_t>>;

  KernelName name;
  Settings settings;

  template <class Value>
  void set(Setting setting, Value value) {
    settings.emplace_back(setting, static_cast<std::uint32_t>(value));
  }

  friend auto operator<=>(const Kernel&, const Kernel&) = default;
};

}  // namespace milrun::backends
