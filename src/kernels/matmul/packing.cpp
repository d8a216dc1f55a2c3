#include "kernels/matmul/packing.h"

#include <algorithm>

#include "kernels/decode.h"

namespace milrun::kernels {
namespace {

/// Quantizes the part of each row that `blocks` covers.
bool quantize_rows(bool (*quantize)(const RowToQuantize&), const Blocking& blocking, const GemmOperand& operand,
                   Range rows, Range blocks, const PackedRows& out) {
  const Matrix& matrix = operand.matrix;
  const Range k_range = blocking.k_range_of(blocks);
  const float* floats = is_row_major(matrix) ? floats_of(matrix) : nullptr;
  const std::uint16_t* fp16 = is_row_major(matrix) ? fp16_of(matrix) : nullptr;
  const bool has_palette = is_row_major(matrix) && matrix.stored != nullptr && decodes_to_fp16(*matrix.stored);
  // A row-major operand is decoded row by row, to stay in L1. A column-major one is transposed, all rows at once.
  const int64_t group = is_row_major(matrix) ? 1 : rows.count;
  thread_local Buffer scratch;
  float* decoded = floats == nullptr && fp16 == nullptr ? scratch.reserve_for<float>(group * k_range.count) : nullptr;
  RowToQuantize job{.factors = operand.factors + k_range.first,
                    .count = k_range.count,
                    .block = blocking.block,
                    .block_stride = out.block_stride,
                    .scale_stride = out.rows.count};
  bool is_finite = true;
  for (int64_t row = rows.first, slot = 0; row < rows.end(); ++row, slot = slot + 1 == group ? 0 : slot + 1) {
    if (floats != nullptr) {
      job.floats = floats + row * matrix.row_stride + k_range.first;
    } else if (fp16 != nullptr) {
      job.fp16 = fp16 + row * matrix.row_stride + k_range.first;
    } else if (has_palette) {
      job.fp16 = reinterpret_cast<std::uint16_t*>(decoded);
      decode_fp16(*matrix.stored, matrix.first + row * matrix.row_stride + k_range.first, k_range.count,
                  reinterpret_cast<std::uint16_t*>(decoded));
    } else {
      if (slot == 0) read_rows(matrix, {row, group}, k_range, decoded, k_range.count);
      job.floats = decoded + slot * k_range.count;
    }
    job.words = out.words_at(row, blocks.first);
    job.scales = out.scales_at(row, blocks.first);
    if (operand.cached_scales != nullptr)
      job.cached_scales = operand.cached_scales + row * blocking.blocks + blocks.first;
    is_finite = quantize(job) && is_finite;
  }
  return is_finite;
}

}  // namespace

Blocking::Blocking(const MicroKernels& kernels, const WordKernels& word, const Matmul& problem)
    : kernels(kernels), word(word), k_size(problem.k) {
  // A panel of a column-major B is held as floats while it is quantized, so its blocks have to be short.
  const bool may_be_long = is_quantized() && is_row_major(problem.b);
  const int64_t grain = is_quantized() ? kernels.width / 2 * word.per_word : kernels.width;
  block = round_up(ceil_div(k_size, ceil_div(k_size, may_be_long ? kLongBlock : kBlockWords)), grain);
  blocks = ceil_div(k_size, block);
  block_words = block / word.per_word;
  const int64_t last = k_size - (blocks - 1) * block;
  last_words = is_quantized() ? round_up(last, grain) / word.per_word : last;
}

PackedRows PackedRows::in(Allocate allocate, const Blocking& blocking, Range rows, Range blocks) {
  const int64_t pieces = rows.count * blocks.count;
  const int64_t stride = blocking.block_words + (blocking.word.per_word == 4 ? blocking.kernels.width / 2 : 0);
  auto* words = allocate(pieces * (stride + 1));
  return {.words = words,
          .scales = reinterpret_cast<float*>(words + pieces * stride),
          .row_stride = stride,
          .block_stride = rows.count * stride,
          .rows = rows,
          .first_block = blocks.first};
}

PackedRows PackedRows::in_place(const float* data, int64_t stride, const Blocking& blocking) {
  return {
      .words = reinterpret_cast<Word*>(const_cast<float*>(data)), .row_stride = stride, .block_stride = blocking.block};
}

PackedPanels PackedPanels::in(Allocate allocate, const Blocking& blocking, Range panels) {
  const int64_t width = blocking.kernels.width;
  const int64_t rows = panels.count * blocking.blocks * width;
  auto* words = allocate(rows * (blocking.block_words + 1));
  return {.words = words,
          .scales = reinterpret_cast<float*>(words + rows * blocking.block_words),
          .width = width,
          .panel_words = width * blocking.block_words,
          .panels = panels};
}

bool pack_rows(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks, const PackedRows& out) {
  if (blocking.is_quantized()) return quantize_rows(blocking.word.quantize_row, blocking, operand, rows, blocks, out);
  for (int64_t block = blocks.first; block < blocks.end(); ++block) {
    read_rows(operand.matrix, rows, blocking.k_range_of({block, 1}),
              reinterpret_cast<float*>(out.words_at(rows.first, block)), out.row_stride);
  }
  return true;
}

bool pack_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, int64_t block, Word* words,
                float* scales) {
  const Matrix& matrix = operand.matrix;
  const int64_t width = blocking.kernels.width;
  const Range k_range = blocking.k_range_of({block, 1});
  const bool is_whole = rows.count == width;
  auto* floats = reinterpret_cast<float*>(words);
  if (blocking.is_quantized() && is_row_major(matrix)) {
    alignas(64) Word quantized[kMaxPanelWidth * kBlockWords];
    const int64_t count = blocking.words_in(block);
    std::fill(quantized + rows.count * count, quantized + width * count, 0);
    std::fill(scales + rows.count, scales + width, 0.0F);
    const bool is_finite =
        quantize_rows(blocking.word.quantize_panel_row, blocking, operand, rows, {block, 1},
                      {.words = quantized, .scales = scales, .row_stride = count, .rows = rows, .first_block = block});
    transpose(reinterpret_cast<const float*>(quantized), count, width, count, floats, width);
    return is_finite;
  }
  alignas(64) float staged[kMaxPanelWidth * kBlockWords];
  PanelSource source{staged, width, nullptr, k_range.count};
  if (const float* data = floats_of(matrix); data != nullptr && is_whole && !is_row_major(matrix)) {
    const bool has_offsets = matrix.k_offsets != nullptr;
    source = {data + rows.first + (has_offsets ? 0 : k_range.first * matrix.k_stride), matrix.k_stride,
              has_offsets ? matrix.k_offsets + k_range.first : nullptr, k_range.count};
    if (!blocking.is_quantized()) blocking.kernels.copy_panel(source, words);
  } else {
    float* target = blocking.is_quantized() ? staged : floats;
    if (!is_whole) std::fill_n(target, k_range.count * width, 0.0F);
    read_columns(matrix, rows, k_range, target, width);
  }
  return !blocking.is_quantized() ||
         blocking.word.quantize_panel(source, operand.factors + k_range.first, words, scales);
}

}  // namespace milrun::kernels
