// Puts the operands of the tiled product in the layouts that the micro-kernels read.
#pragma once

#include "core/buffer.h"
#include "kernels/matmul.h"
#include "kernels/matmul/micro_kernels.h"

namespace milrun::kernels {

/// How the depth of a product is cut and stored.
struct Format {
  Format(const MicroKernels& kernels, const WordKernels& word, const Matmul& problem);

  bool is_rounded() const { return word.per_word > 1; }

  Range depth_of(Range range) const {
    return {range.first * block, std::min(range.count * block, depth - range.first * block)};
  }
  int64_t words_in(int64_t index) const { return index + 1 < blocks ? block_words : last_words; }

  const MicroKernels& kernels;
  const WordKernels& word;
  int64_t depth;
  int64_t blocks;
  int64_t block;  ///< Elements in each block but the last.
  int64_t block_words;
  int64_t last_words;
};

/// An operand with the factors that it gets before it is rounded, if it is.
struct Side {
  Matrix matrix;
  const float* factors = nullptr;
  const float* known_steps = nullptr;  ///< KnownSteps::to_read.
};

/// Some blocks of some lines. In int8, each has room for one more word.
struct Lines {
  /// Room in `buffer`, to be filled by `pack_lines`.
  static Lines in(Buffer& buffer, const Format& format, Range lines, Range blocks);
  /// Floats that are usable where they are.
  static Lines in_place(const float* data, int64_t stride, const Format& format);

  Word* words_at(int64_t line, int64_t block) const {
    return words + (line - lines.first) * row_stride + (block - first_block) * block_stride;
  }
  float* scales_at(int64_t line, int64_t block) const {
    return scales == nullptr ? nullptr : scales + (block - first_block) * lines.count + (line - lines.first);
  }

  Word* words = nullptr;
  float* scales = nullptr;
  int64_t row_stride = 0;
  int64_t block_stride = 0;
  Range lines;
  int64_t first_block = 0;
};

/// All blocks of some panels, block after block.
struct Panels {
  static Panels in(Buffer& buffer, const Format& format, Range panels);

  int64_t index(int64_t panel, int64_t block) const { return block * panels.count + (panel - panels.first); }
  Word* words_at(int64_t panel, int64_t block) const { return words + index(panel, block) * panel_words; }
  float* scales_at(int64_t panel, int64_t block) const { return scales + index(panel, block) * width; }

  Word* words = nullptr;
  float* scales = nullptr;
  int64_t width = 0;
  int64_t panel_words = 0;
  Range panels;
};

// These return false if a value is too large to round.
bool pack_lines(const Format& format, const Side& side, Range lines, Range blocks, const Lines& out);
/// `lines` is at most a panel's worth. The rest of the panel is zeros.
bool pack_panel(const Format& format, const Side& side, Range lines, int64_t block, Word* words, float* scales);

}  // namespace milrun::kernels
