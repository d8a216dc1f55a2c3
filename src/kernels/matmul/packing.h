// Packs the operands of the GEMM in the layouts that micro_kernels.h describes: A as rows, and B as panels. On the way
// they are decoded from their stored form and, for an integer kernel, equalized and quantized.
#pragma once

#include "core/buffer.h"
#include "kernels/matmul.h"
#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {

/// How K is divided into blocks of about equal size, and how many words each takes.
struct Blocking {
  /// `longest` is the most elements in a quantized block.
  Blocking(const MicroKernels& kernels, const WordKernels& word, int64_t k_size, int64_t longest = kLongBlock);

  bool is_quantized() const { return word.per_word > 1; }

  Range all() const { return {0, blocks}; }
  Range k_range_of(Range range) const {
    return {range.first * block, std::min(range.count * block, k_size - range.first * block)};
  }
  int64_t words_in(int64_t index) const { return index + 1 < blocks ? block_words : last_words; }

  const MicroKernels& kernels;
  const WordKernels& word;
  int64_t k_size;
  int64_t blocks;
  int64_t block;  ///< Elements in each block but the last.
  int64_t block_words;
  int64_t last_words;
};

struct GemmOperand {
  Matrix matrix;
  const float* factors = nullptr;  ///< Of equalization, if it is to be quantized. Floats in memory may have none.
  bool is_weights = matrix.stored != nullptr;
  float most_unused = 0;  ///< Of the weights, as OperandForm::job takes it.
  /// For a row-major operand that is integers already: the scale of each row of the weights, or the one scale of the
  /// activations, and what is added to the integers.
  const float* scales = nullptr;
  float shift = 0;
  bool has_words = false;  ///< Whether the elements of such an A are whole words of the micro-kernel.
};

/// Gives room for that many words, aligned to a cache line.
using Allocate = FunctionRef<Word*(int64_t words)>;

inline auto reserving(Buffer& buffer) {
  return [&buffer](int64_t words) { return buffer.reserve_for<Word>(words); };
}

/// The scales, starts and lengths of some blocks of some rows, block after block.
struct BlockScales {
  int64_t index(int64_t row, int64_t block) const { return (block - first_block) * rows.count + (row - rows.first); }

  QuantizedBlock with(Word* words, int64_t stride, int64_t row, int64_t block) const {
    const int64_t at = index(row, block);
    return {.words = words, .stride = stride, .scales = scales + at, .starts = starts + at, .lengths = lengths + at};
  }

  float* scales = nullptr;
  Word* starts = nullptr;
  float* lengths = nullptr;
  Range rows;
  int64_t first_block = 0;
};

/// Some blocks of some rows of A.
struct PackedRows {
  /// Room to be filled by `pack_rows`.
  static PackedRows in(Allocate allocate, const Blocking& blocking, Range rows, Range blocks);
  /// Floats that are usable where they are.
  static PackedRows in_place(const float* data, int64_t stride, const Blocking& blocking);

  QuantizedBlock at(int64_t row, int64_t block) const {
    Word* first = words + (row - first_row) * row_stride + (block - first_block) * block_stride;
    if (sides.scales == nullptr) return {first, row_stride};
    return sides.with(first, row_stride, row, block);
  }

  Word* words = nullptr;
  int64_t row_stride = 0;
  int64_t block_stride = 0;
  int64_t first_row = 0;
  int64_t first_block = 0;
  BlockScales sides;
  bool is_measured = false;  ///< Whether `sides` has its values already.
};

/// All blocks of some panels, panel after panel.
struct PackedPanels {
  static PackedPanels in(Allocate allocate, const Blocking& blocking, Range panels);

  QuantizedBlock at(int64_t panel, int64_t block) const {
    return sides.with(words + (panel - first_panel) * panel_words + block * block_words, 0, panel * width, block);
  }

  Word* words = nullptr;
  int64_t width = 0;
  int64_t block_words = 0;  ///< For a whole panel, as is the next.
  int64_t panel_words = 0;
  int64_t first_panel = 0;
  BlockScales sides;
};

// These return false if a value is too large to quantize. A panel with fewer rows than its width is filled with zeros.
bool pack_rows(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks, const PackedRows& out);

bool pack_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, int64_t block,
                const QuantizedBlock& out);

/// Some blocks of one panel, which starts at `rows.first`.
bool pack_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks,
                const PackedPanels& out);

}  // namespace milrun::kernels
