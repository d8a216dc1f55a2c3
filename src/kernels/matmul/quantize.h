// Quantizes floats to words of two int16 or four int8, block by block: value = scale * integer.
//
// An int16 block gets a Euclidean length of at most 46300, just under sqrt(2^31). By the Cauchy-Schwarz inequality no
// int32 sum can then overflow. A block of only zeros gets the scale 0.
#pragma once

#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::kernels {

inline constexpr float kInt16Length = 46300;
/// The variance of a block's sum in int16, in units of both scales squared. Each operand's errors have a variance of
/// 1/12, and meet the other operand, whose length is at most kInt16Length.
inline constexpr double kInt16Noise = 2.0 * kInt16Length * kInt16Length / 12;

/// What a micro-kernel needs to know of a block in order to start its sums. micro_kernels.cpp says why.
enum class Start : std::uint8_t {
  kNone,
  kPairProducts,  ///< Minus the sum, over each pair of words, of their dot product.
  kByteSum,       ///< -128 times the sum of the elements.
};

/// Where one block of some rows goes. `starts` is not used for Start::kNone.
struct QuantizedBlock {
  Word* words = nullptr;
  int64_t stride = 0;  ///< Between rows. It must have room for whole vectors. A panel does not use it.
  float* scales = nullptr;
  Word* starts = nullptr;
  float* lengths = nullptr;  ///< Euclidean, before quantizing, for the noise guard. May be null.
};

struct Quantizing {
  int64_t count = 0;               ///< Elements in a row of the block. Zeros fill it to a whole pair of words.
  const float* factors = nullptr;  ///< The equalization: one for each element, applied first. May be null.
  float largest = 0;               ///< No integer has a greater magnitude,
  float shift = 0;                 ///< before this is added to it.
  /// For rows: whether the QuantizedBlock has these already.
  bool has_scales = false;
  bool has_starts = false;
};

struct SourceRows {
  const float* floats = nullptr;
  const std::uint16_t* fp16 = nullptr;  ///< In place of `floats`.
  int64_t stride = 0;
  int64_t rows = 0;
};

/// One block of a panel in floats: element k of row i is at data[(offsets ? offsets[k] : k * stride) + i].
struct PanelSource {
  const float* data = nullptr;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;
};

/// Each returns false if a value is too large or not finite.
struct Quantizer {
  bool (*rows)(const SourceRows&, const Quantizing&, const QuantizedBlock&) = nullptr;
  bool (*panel)(const PanelSource&, const Quantizing&, const QuantizedBlock&) = nullptr;
};

/// For the instruction set in use, and 2 or 4 elements to a word.
Quantizer quantizer_for(int64_t per_word, Start start);

}  // namespace milrun::kernels
