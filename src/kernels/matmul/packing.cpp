#include "kernels/matmul/packing.h"

#include <algorithm>

#include "kernels/palette_halves.h"

namespace milrun::kernels {
namespace {

/// Rounds the stretch of each line that `blocks` covers.
bool round_lines(bool (*round)(const LineToRound&), const Format& format, const Side& side, Range lines, Range blocks,
                 const Lines& out) {
  const Matrix& matrix = side.matrix;
  const Range depth = format.depth_of(blocks);
  const float* floats = is_row_major(matrix) ? floats_of(matrix) : nullptr;
  const std::uint16_t* halves = is_row_major(matrix) ? fp16_of(matrix) : nullptr;
  const bool has_palette = is_row_major(matrix) && matrix.stored != nullptr && decodes_to_halves(*matrix.stored);
  // A line-major operand is decoded line by line, to stay in L1. Reading across one pays only for many lines.
  const int64_t group = is_row_major(matrix) ? 1 : lines.count;
  thread_local Buffer scratch;
  float* decoded = floats == nullptr && halves == nullptr ? scratch.reserve_for<float>(group * depth.count) : nullptr;
  LineToRound job{nullptr,          nullptr,      side.factors + depth.first,
                  depth.count,      format.block, nullptr,
                  out.block_stride, nullptr,      out.lines.count};
  bool is_finite = true;
  for (int64_t line = lines.first, slot = 0; line < lines.end(); ++line, slot = slot + 1 == group ? 0 : slot + 1) {
    if (floats != nullptr) {
      job.floats = floats + line * matrix.row_stride + depth.first;
    } else if (halves != nullptr) {
      job.fp16 = halves + line * matrix.row_stride + depth.first;
    } else if (has_palette) {
      job.fp16 = reinterpret_cast<std::uint16_t*>(decoded);
      decode_halves(*matrix.stored, matrix.first + line * matrix.row_stride + depth.first, depth.count,
                    reinterpret_cast<std::uint16_t*>(decoded));
    } else {
      if (slot == 0) read_rows(matrix, {line, group}, depth, decoded, depth.count);
      job.floats = decoded + slot * depth.count;
    }
    job.words = out.words_at(line, blocks.first);
    job.scales = out.scales_at(line, blocks.first);
    if (side.known_steps != nullptr) job.known_steps = side.known_steps + line * format.blocks + blocks.first;
    is_finite = round(job) && is_finite;
  }
  return is_finite;
}

}  // namespace

Format::Format(const MicroKernels& kernels, const WordKernels& word, const Matmul& problem)
    : kernels(kernels), word(word), depth(problem.k) {
  // A panel that is read across its lines is held in floats while it is rounded.
  const bool may_be_long = is_rounded() && is_row_major(problem.b);
  const int64_t grain = is_rounded() ? kernels.width / 2 * word.per_word : kernels.width;
  block = round_up(ceil_div(depth, ceil_div(depth, may_be_long ? kLongBlock : kBlockWords)), grain);
  blocks = ceil_div(depth, block);
  block_words = block / word.per_word;
  const int64_t last = depth - (blocks - 1) * block;
  last_words = is_rounded() ? round_up(last, grain) / word.per_word : last;
}

Lines Lines::in(Buffer& buffer, const Format& format, Range lines, Range blocks) {
  const int64_t pieces = lines.count * blocks.count;
  const int64_t stride = format.block_words + (format.word.per_word == 4 ? format.kernels.width / 2 : 0);
  auto* words = buffer.reserve_for<Word>(pieces * (stride + 1));
  return {words, reinterpret_cast<float*>(words + pieces * stride), stride, lines.count * stride, lines, blocks.first};
}

Lines Lines::in_place(const float* data, int64_t stride, const Format& format) {
  return {reinterpret_cast<Word*>(const_cast<float*>(data)), nullptr, stride, format.block};
}

Panels Panels::in(Buffer& buffer, const Format& format, Range panels) {
  const int64_t width = format.kernels.width;
  const int64_t lines = panels.count * format.blocks * width;
  auto* words = buffer.reserve_for<Word>(lines * (format.block_words + 1));
  return {words, reinterpret_cast<float*>(words + lines * format.block_words), width, width * format.block_words,
          panels};
}

bool pack_lines(const Format& format, const Side& side, Range lines, Range blocks, const Lines& out) {
  if (format.is_rounded()) return round_lines(format.word.round_line, format, side, lines, blocks, out);
  for (int64_t block = blocks.first; block < blocks.end(); ++block) {
    read_rows(side.matrix, lines, format.depth_of({block, 1}),
              reinterpret_cast<float*>(out.words_at(lines.first, block)), out.row_stride);
  }
  return true;
}

bool pack_panel(const Format& format, const Side& side, Range lines, int64_t block, Word* words, float* scales) {
  const Matrix& matrix = side.matrix;
  const int64_t width = format.kernels.width;
  const Range depth = format.depth_of({block, 1});
  const bool is_whole = lines.count == width;
  auto* floats = reinterpret_cast<float*>(words);
  if (format.is_rounded() && is_row_major(matrix)) {
    alignas(64) Word rounded[kMaxPanelWidth * kBlockWords];
    const int64_t count = format.words_in(block);
    std::fill(rounded + lines.count * count, rounded + width * count, 0);
    std::fill(scales + lines.count, scales + width, 0.0F);
    const bool is_finite = round_lines(format.word.round_panel_line, format, side, lines, {block, 1},
                                       {rounded, scales, count, 0, lines, block});
    transpose(reinterpret_cast<const float*>(rounded), count, width, count, floats, width);
    return is_finite;
  }
  alignas(64) float padded[kMaxPanelWidth * kBlockWords];
  PanelSource source{padded, width, nullptr, depth.count};
  if (const float* data = floats_of(matrix); data != nullptr && is_whole && !is_row_major(matrix)) {
    const bool has_offsets = matrix.k_offsets != nullptr;
    source = {data + lines.first + (has_offsets ? 0 : depth.first * matrix.k_stride), matrix.k_stride,
              has_offsets ? matrix.k_offsets + depth.first : nullptr, depth.count};
    if (!format.is_rounded()) format.kernels.copy_panel(source, words);
  } else {
    float* target = format.is_rounded() ? padded : floats;
    if (!is_whole) std::fill_n(target, depth.count * width, 0.0F);
    read_columns(matrix, lines, depth, target, width);
  }
  return !format.is_rounded() || format.word.round_panel(source, side.factors + depth.first, words, scales);
}

}  // namespace milrun::kernels
