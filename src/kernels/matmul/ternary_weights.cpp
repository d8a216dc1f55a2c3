#include "kernels/matmul/ternary_weights.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/buffer.h"
#include "kernels/decode.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// Takes the pattern from the first palette that is not all zeros, and holds every palette to it.
bool find_signs(TernaryWeights& weights) {
  constexpr int64_t kChunk = 4096;
  const int64_t count = weights.tables->shape.count();
  bool is_known = false;
  for (int64_t first = 0; first < count; first += kChunk) {
    float entries[kChunk];
    const int64_t size = std::min(kChunk, count - first);
    decode_floats(*weights.tables, first, size, entries);
    for (const float* table = entries; table < entries + size; table += 4) {
      for (int i = 0; i < 4 && !is_known; ++i) {
        if (table[i] == 0) continue;
        is_known = true;
        weights.unit_entry = i;
        for (int j = 0; j < 4; ++j) weights.signs.at(j) = table[j] == 0 ? 0 : table[j] == table[i] ? 1 : -1;
      }
      const float scale = table[weights.unit_entry];
      for (int i = 0; i < 4; ++i) {
        if (table[i] != scale * static_cast<float>(weights.signs.at(i)) || std::isinf(table[i])) return false;
      }
    }
  }
  return is_known;
}

std::vector<float> typical_scales(const TernaryWeights& weights, int64_t lines) {
  constexpr int64_t kLines = 256;
  std::vector<float> scales(kLines * weights.blocks);
  std::vector<float> typical;
  for (int64_t first = 0; first < lines; first += kLines) {
    const int64_t count = std::min(kLines, lines - first);
    read_scales(weights, {first, count}, {0, weights.blocks}, scales.data(), kLines);
    double means[kLines] = {};
    add_column_squares({scales.data(), kLines, weights.blocks, count}, 1 / static_cast<double>(weights.blocks), means);
    for (const double mean : std::span(means, count)) typical.push_back(static_cast<float>(std::sqrt(mean)));
  }
  return typical;
}

std::optional<TernaryWeights> examine(const Constant& constant) {
  const Palette* palette = constant.as<Palette>();
  if (palette == nullptr || palette->indices->dtype != DType::kUint2 || palette->indices->as<Dense>() == nullptr)
    return std::nullopt;
  const Shape& tables = palette->table->shape;
  const int64_t run = constant.shape[1] / tables[1];
  if (tables.back() != 1 || run % TernaryWeights::kBlock != 0) return std::nullopt;
  TernaryWeights weights{{},
                         0,
                         reinterpret_cast<const std::uint8_t*>(palette->indices->as<Dense>()->bytes.data()),
                         palette->table.get(),
                         constant.shape[1] / TernaryWeights::kBlock,
                         constant.shape[0] / tables[0],
                         run / TernaryWeights::kBlock};
  if (!find_signs(weights)) return std::nullopt;
  weights.line_scales = typical_scales(weights, constant.shape[0]);
  return weights;
}

}  // namespace

const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t lines, int64_t depth) {
  if (matrix.stored == nullptr || !is_row_major(matrix) || matrix.stored->shape != Shape{lines, depth}) return nullptr;
  const auto& weights =
      matrix.stored->derived.get<std::optional<TernaryWeights>>([&] { return examine(*matrix.stored); });
  return weights ? &*weights : nullptr;
}

void read_scales(const TernaryWeights& weights, Range lines, Range blocks, float* out, int64_t stride) {
  constexpr int64_t kEntries = 4;
  const int64_t per_line = weights.blocks / weights.blocks_per_table * kEntries;
  const int64_t first = blocks.first / weights.blocks_per_table * kEntries;
  const int64_t count = ((blocks.end() - 1) / weights.blocks_per_table + 1) * kEntries - first;
  // Whole lines are decoded many at a time.
  const int64_t group = count == per_line ? 32 : 1;
  const int64_t last_table = (lines.end() - 1) / weights.lines_per_table;
  thread_local Buffer scratch;
  auto* entries = scratch.reserve_for<float>(group * count);
  for (int64_t line = lines.first; line < lines.end();) {
    const int64_t table = line / weights.lines_per_table;
    const int64_t tables = std::min(group, last_table + 1 - table);
    const int64_t end = std::min(lines.end(), (table + tables) * weights.lines_per_table);
    decode_floats(*weights.tables, table * per_line + first, tables * count, entries);
    for (int64_t block = 0; block < blocks.count; ++block) {
      const float* entry =
          entries + (blocks.first + block) / weights.blocks_per_table * kEntries - first + weights.unit_entry;
      float* scales = out + block * stride + (line - lines.first);
      for (int64_t i = 0, used = line - table * weights.lines_per_table; i < end - line; ++i) {
        scales[i] = *entry;
        if (++used < weights.lines_per_table) continue;
        used = 0;
        entry += count;
      }
    }
    line = end;
  }
}

bool are_accurate(std::span<const TableNoise> rows, std::span<const float> sizes) {
  constexpr float kSilence = 1e-30F;
  const float mean_square =
      std::transform_reduce(sizes.begin(), sizes.end(), sizes.begin(), 0.0F) / static_cast<float>(sizes.size());
  // With weights of one size at every depth, the noise is at most kBlock times the signal, in their units.
  const float noise_weight = mean_square / (1.2F * TernaryWeights::kBlock);
  return std::ranges::all_of(rows, [&](const TableNoise& row) {
    return std::isfinite(row.signal + row.noise) && row.noise * noise_weight <= row.signal + kSilence;
  });
}

}  // namespace milrun::kernels
