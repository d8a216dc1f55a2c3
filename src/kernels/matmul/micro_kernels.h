// The inner loops of the tiled product. They work on words that hold one float, two int16 or four int8.
//
// One operand is read as lines, and its words are broadcast. The other is packed in panels: two vectors' worth of
// lines, interleaved word by word. The depth is cut into blocks, and each block of each line has a step of its own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::kernels {

/// The most words in a block of a line. A block of a panel then takes half of L1.
inline constexpr int64_t kBlockWords = 256;
/// The most elements in a block. In int16, rounding leaves each operand 77 dB of accuracy, and fp16 leaves 74.
inline constexpr int64_t kLongBlock = 512;
/// Six lines by two vectors fill the sixteen registers of AVX2.
inline constexpr int64_t kStripRows = 6;
inline constexpr int64_t kMaxPanelWidth = 32;

/// One block of some lines times one block of one panel.
struct MicroGemm {
  int64_t words = 0;  ///< Per line.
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
  /// Memory that will be needed soon, to be fetched bit by bit during the arithmetic.
  const std::byte* upcoming = nullptr;
  int64_t upcoming_bytes = 0;
};

/// A stretch of one line, to be rounded block by block.
struct LineToRound {
  const float* floats = nullptr;
  const std::uint16_t* fp16 = nullptr;  ///< In place of `floats`.
  const float* factors = nullptr;       ///< One for each element, applied first.
  int64_t count = 0;
  int64_t block = 0;
  Word* words = nullptr;
  int64_t block_stride = 0;
  float* scales = nullptr;
  int64_t scale_stride = 0;
  const float* known_steps = nullptr;  ///< If set, what an earlier rounding of this stretch wrote to `scales`.
};

/// One block of a panel in floats: element k of line i is at data[(offsets ? offsets[k] : k * stride) + i].
struct PanelSource {
  const float* data = nullptr;
  int64_t stride = 0;
  const int64_t* offsets = nullptr;
  int64_t depth = 0;
};

/// The kernels for one kind of word. The rounding ones return false if a value is too large or not finite.
struct WordKernels {
  int64_t per_word = 1;
  void (*gemm)(const MicroGemm&) = nullptr;  ///< Null if the CPU gains nothing from this kind.
  bool (*round_line)(const LineToRound&) = nullptr;
  bool (*round_panel_line)(const LineToRound&) = nullptr;  ///< For a line that goes into a panel.
  bool (*round_panel)(const PanelSource&, const float* factors, Word* panel, float* scales) = nullptr;
};

struct MicroKernels {
  int64_t target = 0;
  int64_t width = 0;  ///< The lines of a panel. Integer blocks are padded with zeros to whole vectors of words.
  void (*copy_panel)(const PanelSource&, Word* panel) = nullptr;
  WordKernels fp32;
  WordKernels int16;
  WordKernels int8;
};

/// For the instruction set in use.
const MicroKernels& micro_kernels();

}  // namespace milrun::kernels
