// The inner loops of the tiled product. They work on words that hold one float or two int16.
//
// One operand is read as lines, and its words are broadcast. The other is packed in panels: two vectors' worth of
// lines, interleaved word by word. The depth is cut into blocks. In int16, each block of each line is scaled to a
// Euclidean length of 32700, so that by the Cauchy-Schwarz inequality no int32 sum can overflow.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::kernels {

/// With 256 elements to a block, rounding leaves each operand 77 dB of accuracy; fp16 leaves 74.
inline constexpr int64_t kMaxBlock = 256;
/// Six lines by two vectors fill the sixteen registers of AVX2.
inline constexpr int64_t kStripLines = 6;
inline constexpr int64_t kMaxPanelWidth = 32;

/// One block of some lines times one block of one panel.
struct PanelProduct {
  int64_t words = 0;  ///< Per line.
  const Word* lines = nullptr;
  int64_t line_stride = 0;
  int64_t rows = 0;
  const float* line_scales = nullptr;
  const Word* panel = nullptr;
  int64_t columns = 0;
  const float* panel_scales = nullptr;
  float* out = nullptr;
  int64_t out_stride = 0;
  bool accumulates = false;  ///< Else the sums start from the biases, which may be null.
  const float* row_bias = nullptr;
  const float* column_bias = nullptr;
  /// Memory that will be needed soon, to be fetched bit by bit during the arithmetic.
  const std::byte* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

/// A stretch of one line, to be rounded block by block.
struct LineToRound {
  const float* floats = nullptr;
  const std::uint16_t* halves = nullptr;  ///< In place of `floats`.
  const float* factors = nullptr;         ///< One for each element, applied first.
  int64_t count = 0;
  int64_t block = 0;
  Word* words = nullptr;
  int64_t block_stride = 0;
  float* scales = nullptr;
  int64_t scale_stride = 0;
};

/// One block of a panel in floats: element k of line i is at data[(offsets ? offsets[k] : k * stride) + i].
struct PanelSource {
  const float* data = nullptr;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;
  int64_t depth = 0;
};

struct MicroKernels {
  int64_t target = 0;
  /// The lines of a panel. In int16, blocks are also padded with zeros to a multiple of this.
  int64_t width = 0;
  void (*multiply_floats)(const PanelProduct&) = nullptr;
  void (*copy_panel)(const PanelSource&, Word* panel) = nullptr;
  // The rest are null without vector instructions. The rounding ones return false if a length is not finite.
  void (*multiply_int16)(const PanelProduct&) = nullptr;
  bool (*round_line)(const LineToRound&) = nullptr;
  bool (*round_panel)(const PanelSource&, const float* factors, Word* panel, float* scales) = nullptr;
};

/// For the instruction set in use.
const MicroKernels& micro_kernels();

}  // namespace milrun::kernels
