// The micro-kernels of the GEMM. They work on 32-bit words that hold one float, two int16 or four int8.
//
// A is read as rows, and each of its words is broadcast to all lanes. B is packed in panels: two vectors' worth of its
// rows, interleaved word by word, so that each has a lane. A strip of 6 to 12 rows of A times one panel keeps all its
// sums in registers. K is divided into blocks, and if the operands are quantized, each block of each row has a scale.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor_ref.h"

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
  int64_t words = 0;  ///< Per row.
  const Word* a = nullptr;
  int64_t a_stride = 0;
  int64_t rows = 0;
  const float* a_scales = nullptr;
  const Word* panel = nullptr;
  int64_t columns = 0;
  const float* panel_scales = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulates = false;  ///< Else the sums start from the biases, which may be null.
  const float* row_bias = nullptr;
  const float* column_bias = nullptr;
  /// Memory that the caller will need next. The micro-kernel prefetches it bit by bit during the arithmetic.
  const std::byte* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

/// A part of one row, to be quantized block by block.
struct RowToQuantize {
  const float* floats = nullptr;
  const std::uint16_t* fp16 = nullptr;  ///< In place of `floats`.
  const float* factors = nullptr;       ///< The equalization: one for each element, applied first.
  int64_t count = 0;
  int64_t block = 0;
  Word* words = nullptr;
  int64_t block_stride = 0;
  float* scales = nullptr;
  int64_t scale_stride = 0;
  const float* cached_scales = nullptr;  ///< If set, what an earlier call for this part wrote to `scales`.
};

/// One block of a panel in floats: element k of row i is at data[(offsets ? offsets[k] : k * stride) + i].
struct PanelSource {
  const float* data = nullptr;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;
  int64_t k_size = 0;
};

/// The kernels for one kind of word. Those that quantize return false if a value is too large or not finite.
struct WordKernels {
  int64_t per_word = 1;
  void (*gemm)(const MicroGemm&) = nullptr;  ///< Null if the CPU gains nothing from this kind.
  bool (*quantize_row)(const RowToQuantize&) = nullptr;
  bool (*quantize_panel_row)(const RowToQuantize&) = nullptr;  ///< For a row that goes into a panel.
  bool (*quantize_panel)(const PanelSource&, const float* factors, Word* panel, float* scales) = nullptr;
};

struct MicroKernels {
  int64_t target = 0;
  int64_t width = 0;  ///< The rows of B in a panel. Quantized blocks are filled with zeros to whole vectors of words.
  void (*copy_panel)(const PanelSource&, Word* panel) = nullptr;
  WordKernels fp32;
  WordKernels int16;
  WordKernels int8;
};

/// For the instruction set in use.
const MicroKernels& micro_kernels();

}  // namespace milrun::kernels
