// The micro-kernels of the GEMM. They work on 32-bit words that hold one float, two int16 or four int8.
//
// A is read as rows, and each of its words is broadcast to all lanes. B is packed in panels: two vectors' worth of its
// rows, interleaved word by word, so that each has a lane. A strip of 6 to 12 rows of A times one panel keeps all its
// sums in registers. K is divided into blocks, and if the operands are quantized, each block of each row has a scale.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/tensor_ref.h"
#include "kernels/matmul.h"
#include "kernels/matmul/quantize.h"

namespace milrun::kernels {

/// The most words in a block of a row. A block of a panel is then 16 kB with AVX2, which is half of L1.
inline constexpr int64_t kBlockWords = 256;
/// The most elements in a block. An int16 block has a length of 46300, so its mean square is 46300^2 / 512, against
/// noise of 1/12. That leaves each operand 77 dB of accuracy, where fp16 leaves 74.
inline constexpr int64_t kLongBlock = 512;
/// Six rows by two vectors are 12 sums. With the panel and a broadcast word, they fill the 16 registers of AVX2.
inline constexpr int64_t kStripRows = 6;
inline constexpr int64_t kMaxPanelWidth = 32;

/// One block of some rows of A times one block of one panel.
struct MicroGemm {
  int64_t words = 0;  ///< Per row. It is even if the operands are quantized.
  int64_t rows = 0;
  int64_t columns = 0;
  QuantizedBlock a;  ///< Floats have no scales and no starts.
  QuantizedBlock panel;
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulates = false;  ///< Else the sums start from the biases, which may be null.
  const float* row_bias = nullptr;
  const float* column_bias = nullptr;
  const Clamp* clamp = nullptr;  ///< For the results. May be null.
  /// Memory that the caller will need next. The micro-kernel prefetches both bit by bit during the arithmetic.
  std::span<const std::byte> upcoming[2];
};

/// How the rows of one operand are quantized for a micro-kernel.
struct OperandForm {
  Quantizer quantizer;
  float largest_weight = 0;
  float largest_activation = 0;
  float shift = 0;
  /// How much of the activations' range may go to the weights, if the kernel makes them share one.
  float movable = 0;

  /// `most_unused` is the weights' Equalization::most_unused. Their peaks stand out the more, the higher it is.
  Quantizing job(int64_t count, const float* factors, bool are_weights, float most_unused = 0) const {
    const float moved = movable * std::clamp(2 * most_unused - 0.5F, 0.0F, 1.0F);
    return {.count = count,
            .factors = factors,
            .largest = are_weights ? largest_weight + moved : largest_activation - moved,
            .shift = shift};
  }
};

/// The kernels for one kind of word.
struct WordKernels {
  int64_t per_word = 1;
  void (*gemm)(const MicroGemm&) = nullptr;  ///< Null if the CPU gains nothing from this kind.
  double speed = 1;                          ///< About how many times as quick as fp32 it is.
  OperandForm a;
  OperandForm b;
};

struct MicroKernels {
  int64_t target = 0;
  int64_t width = 0;  ///< The rows of B in a panel.
  void (*copy_panel)(const PanelSource&, int64_t count, Word* panel) = nullptr;
  WordKernels fp32;
  WordKernels int16;
  WordKernels int8;
};

/// For the instruction set in use.
const MicroKernels& micro_kernels();

}  // namespace milrun::kernels
