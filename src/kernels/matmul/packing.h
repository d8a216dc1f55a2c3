// Packs the operands of the GEMM in the layouts that micro_kernels.h describes: A as rows, and B as panels. On the way
// they are decoded from their stored form and, for an integer kernel, equalized and quantized.
#pragma once

#include "core/buffer.h"
#include "kernels/matmul.h"
#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {

/// How K is divided into blocks of about equal size, and how many words each takes.
struct Blocking {
  Blocking(const MicroKernels& kernels, const WordKernels& word, const Matmul& problem);

  bool is_quantized() const { return word.per_word > 1; }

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

/// An operand, with its factors of equalization if it is to be quantized.
struct GemmOperand {
  Matrix matrix;
  const float* factors = nullptr;
  const float* cached_scales = nullptr;  ///< ScaleCache::to_read.
};

/// Gives room for that many words, aligned to a cache line.
using Allocate = FunctionRef<Word*(int64_t words)>;

inline auto reserving(Buffer& buffer) {
  return [&buffer](int64_t words) { return buffer.reserve_for<Word>(words); };
}

/// Some blocks of some rows of A. In int8, each has room for one more word, which Int8Sum starts from.
struct PackedRows {
  /// Room in `buffer`, to be filled by `pack_rows`.
  static PackedRows in(Allocate allocate, const Blocking& blocking, Range rows, Range blocks);
  /// Floats that are usable where they are.
  static PackedRows in_place(const float* data, int64_t stride, const Blocking& blocking);

  Word* words_at(int64_t row, int64_t block) const {
    return words + (row - rows.first) * row_stride + (block - first_block) * block_stride;
  }
  float* scales_at(int64_t row, int64_t block) const {
    return scales == nullptr ? nullptr : scales + (block - first_block) * rows.count + (row - rows.first);
  }

  Word* words = nullptr;
  float* scales = nullptr;
  int64_t row_stride = 0;
  int64_t block_stride = 0;
  Range rows;
  int64_t first_block = 0;
};

/// All blocks of some panels, block after block.
struct PackedPanels {
  static PackedPanels in(Allocate allocate, const Blocking& blocking, Range panels);

  int64_t index(int64_t panel, int64_t block) const { return block * panels.count + (panel - panels.first); }
  Word* words_at(int64_t panel, int64_t block) const { return words + index(panel, block) * panel_words; }
  float* scales_at(int64_t panel, int64_t block) const { return scales + index(panel, block) * width; }

  Word* words = nullptr;
  float* scales = nullptr;
  int64_t width = 0;
  int64_t panel_words = 0;
  Range panels;
};

// These return false if a value is too large to quantize. A panel with fewer rows than its width is filled with zeros.
bool pack_rows(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks, const PackedRows& out);

bool pack_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, int64_t block, Word* words,
                float* scales);

}  // namespace milrun::kernels
