#include "kernels/matmul/packing.h"

#include <algorithm>

#include "kernels/decode.h"

namespace milrun::kernels {
namespace {

/// Quantizes the part of each row that `blocks` covers.
bool quantize_rows(const OperandForm& form, const Blocking& blocking, const GemmOperand& operand, Range rows,
                   Range blocks, const PackedRows& out) {
  const Matrix& matrix = operand.matrix;
  const Range k_range = blocking.k_range_of(blocks);
  const bool is_by_row = is_row_major(matrix);
  const float* floats = is_by_row ? floats_of(matrix) : nullptr;
  const std::uint16_t* fp16 = is_by_row ? fp16_of(matrix) : nullptr;
  const bool is_in_place = floats != nullptr || fp16 != nullptr;
  const bool has_palette = is_by_row && is_plain_constant(matrix) && decodes_to_fp16(*matrix.stored);
  // Other row-major operands are decoded a few rows at a time, to stay in L1. A column-major one is transposed whole.
  constexpr int64_t kDecodedElements = 4096;
  const int64_t group = is_in_place || !is_by_row ? rows.count : round_up(ceil_div(kDecodedElements, k_range.count), 4);
  // A source writes each row in pieces, and whole vectors of each are quicker to load.
  const int64_t stride = matrix.source != nullptr ? round_up(k_range.count, 16) : k_range.count;
  thread_local Buffer scratch;
  float* decoded = is_in_place ? nullptr : scratch.reserve_for<float>(group * stride);
  bool is_finite = true;
  for (int64_t row = rows.first; row < rows.end(); row += group) {
    SourceRows from{.stride = is_in_place ? matrix.row_stride : stride, .rows = std::min(group, rows.end() - row)};
    const int64_t first = row * matrix.row_stride + k_range.first;
    if (is_in_place) {
      from.floats = floats != nullptr ? floats + first : nullptr;
      from.fp16 = fp16 != nullptr ? fp16 + first : nullptr;
    } else if (const float* found =
                   matrix.source != nullptr ? matrix.source->find({row, from.rows}, k_range) : nullptr) {
      from = {.floats = found, .stride = matrix.row_stride, .rows = from.rows};
    } else if (has_palette) {
      auto* entries = reinterpret_cast<std::uint16_t*>(decoded);
      const int64_t together = stride == matrix.row_stride ? from.rows : 1;
      for (int64_t i = 0; i < from.rows; i += together)
        decode_fp16(*matrix.stored, matrix.first + first + i * matrix.row_stride, together * stride,
                    entries + i * stride);
      from.fp16 = entries;
    } else {
      read_rows(matrix, {row, from.rows}, k_range, decoded, stride);
      from.floats = decoded;
    }
    for (int64_t block = blocks.first; block < blocks.end(); ++block) {
      const Range part = blocking.k_range_of({block, 1});
      Quantizing job = form.job(part.count, operand.factors != nullptr ? operand.factors + part.first : nullptr,
                                operand.is_weights, operand.most_unused);
      const QuantizedBlock to = out.at(row, block);
      job.shift += operand.shift;
      job.has_scales = out.is_measured || operand.scales != nullptr;
      job.has_starts = out.is_measured;
      for (int64_t i = 0; i < from.rows && operand.scales != nullptr; ++i)
        to.scales[i] = operand.scales[operand.is_weights ? row + i : 0];
      is_finite = form.quantizer.rows(from, job, to) && is_finite;
      if (from.fp16 != nullptr) {
        from.fp16 += part.count;
      } else {
        from.floats += part.count;
      }
    }
  }
  return is_finite;
}

BlockScales scales_in(Word* room, Range rows, Range blocks) {
  return {.scales = reinterpret_cast<float*>(room),
          .starts = room + rows.count * blocks.count,
          .lengths = reinterpret_cast<float*>(room + 2 * rows.count * blocks.count),
          .rows = rows,
          .first_block = blocks.first};
}

/// Packs the rows as for A, and then transposes their words.
bool pack_row_major_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks,
                          FunctionRef<QuantizedBlock(int64_t block)> out) {
  const int64_t width = blocking.kernels.width;
  thread_local Buffer scratch;
  const PackedRows packed = PackedRows::in(reserving(scratch), blocking, {rows.first, width}, blocks);
  const bool is_finite = blocking.is_quantized()
                             ? quantize_rows(blocking.word.b, blocking, operand, rows, blocks, packed)
                             : pack_rows(blocking, operand, rows, blocks, packed);
  for (int64_t block = blocks.first; block < blocks.end(); ++block) {
    const QuantizedBlock from = packed.at(rows.first, block);
    const QuantizedBlock to = out(block);
    std::fill(from.words + rows.count * from.stride, from.words + width * from.stride, 0);
    transpose(reinterpret_cast<const float*>(from.words), from.stride, width, blocking.words_in(block),
              reinterpret_cast<float*>(to.words), width);
    if (!blocking.is_quantized()) continue;
    std::fill(std::copy_n(from.scales, rows.count, to.scales), to.scales + width, 0.0F);
    std::fill(std::copy_n(from.starts, rows.count, to.starts), to.starts + width, 0);
    std::fill(std::copy_n(from.lengths, rows.count, to.lengths), to.lengths + width, 0.0F);
  }
  return is_finite;
}

/// Floats in memory are transposed where they lie.
bool is_packed_by_row(const Blocking& blocking, const Matrix& matrix) {
  return is_row_major(matrix) && (blocking.is_quantized() || matrix.source != nullptr);
}

}  // namespace

Blocking::Blocking(const MicroKernels& kernels, const WordKernels& word, int64_t k_size, int64_t longest)
    : kernels(kernels), word(word), k_size(k_size) {
  // Blocks start at whole vectors of words.
  const int64_t grain = is_quantized() ? kernels.width / 2 * word.per_word : kernels.width;
  block = round_up(ceil_div(k_size, ceil_div(k_size, is_quantized() ? longest : kBlockWords)), grain);
  blocks = ceil_div(k_size, block);
  block_words = block / word.per_word;
  const int64_t last = k_size - (blocks - 1) * block;
  last_words = is_quantized() ? 2 * ceil_div(last, 2 * word.per_word) : last;
}

PackedRows PackedRows::in(Allocate allocate, const Blocking& blocking, Range rows, Range blocks) {
  const int64_t pieces = rows.count * blocks.count;
  auto* words = allocate(pieces * (blocking.block_words + 3));
  return {.words = words,
          .row_stride = blocking.block_words,
          .block_stride = rows.count * blocking.block_words,
          .first_row = rows.first,
          .first_block = blocks.first,
          .sides = scales_in(words + pieces * blocking.block_words, rows, blocks)};
}

PackedRows PackedRows::in_place(const float* data, int64_t stride, const Blocking& blocking) {
  return {
      .words = reinterpret_cast<Word*>(const_cast<float*>(data)), .row_stride = stride, .block_stride = blocking.block};
}

PackedPanels PackedPanels::in(Allocate allocate, const Blocking& blocking, Range panels) {
  const int64_t width = blocking.kernels.width;
  const int64_t panel_words = width * ((blocking.blocks - 1) * blocking.block_words + blocking.last_words);
  auto* words = allocate(panels.count * (panel_words + 3 * width * blocking.blocks));
  return {.words = words,
          .width = width,
          .block_words = width * blocking.block_words,
          .panel_words = panel_words,
          .first_panel = panels.first,
          .sides = scales_in(words + panels.count * panel_words, {panels.first * width, panels.count * width},
                             blocking.all())};
}

bool pack_rows(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks, const PackedRows& out) {
  for (int64_t block = blocks.first; operand.has_words && block < blocks.end(); ++block) {
    const Range part = blocking.k_range_of({block, 1});
    const QuantizedBlock to = out.at(rows.first, block);
    read_rows(operand.matrix, rows, {part.first / 4, part.count / 4}, reinterpret_cast<float*>(to.words), to.stride);
    std::fill_n(to.scales, rows.count, *operand.scales);
  }
  if (operand.has_words) return true;
  if (blocking.is_quantized()) return quantize_rows(blocking.word.a, blocking, operand, rows, blocks, out);
  for (int64_t block = blocks.first; block < blocks.end(); ++block) {
    read_rows(operand.matrix, rows, blocking.k_range_of({block, 1}),
              reinterpret_cast<float*>(out.at(rows.first, block).words), out.row_stride);
  }
  return true;
}

bool pack_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, int64_t block,
                const QuantizedBlock& out) {
  const Matrix& matrix = operand.matrix;
  if (is_packed_by_row(blocking, matrix))
    return pack_row_major_panel(blocking, operand, rows, {block, 1}, [&](int64_t) { return out; });
  const int64_t width = blocking.kernels.width;
  const Range k_range = blocking.k_range_of({block, 1});
  const bool is_whole = rows.count == width;
  alignas(64) float staged[kMaxPanelWidth * kBlockWords];
  PanelSource source{staged, width};
  if (const float* data = floats_of(matrix); data != nullptr && is_whole && !is_row_major(matrix)) {
    const bool has_offsets = matrix.k_offsets != nullptr;
    source = {data + rows.first + (has_offsets ? 0 : k_range.first * matrix.k_stride), matrix.k_stride,
              has_offsets ? matrix.k_offsets + k_range.first : nullptr};
    if (!blocking.is_quantized()) blocking.kernels.copy_panel(source, k_range.count, out.words);
  } else {
    float* target = blocking.is_quantized() ? staged : reinterpret_cast<float*>(out.words);
    if (!is_whole) std::fill_n(target, k_range.count * width, 0.0F);
    read_columns(matrix, rows, k_range, target, width);
  }
  const OperandForm& form = blocking.word.b;
  return !blocking.is_quantized() ||
         form.quantizer.panel(
             source, form.job(k_range.count, operand.factors + k_range.first, operand.is_weights, operand.most_unused),
             out);
}

bool pack_panel(const Blocking& blocking, const GemmOperand& operand, Range rows, Range blocks,
                const PackedPanels& out) {
  const auto place = [&](int64_t block) { return out.at(rows.first / out.width, block); };
  if (is_packed_by_row(blocking, operand.matrix)) return pack_row_major_panel(blocking, operand, rows, blocks, place);
  bool is_finite = true;
  for (int64_t block = blocks.first; block < blocks.end(); ++block)
    is_finite = pack_panel(blocking, operand, rows, block, place(block)) && is_finite;
  return is_finite;
}

}  // namespace milrun::kernels
