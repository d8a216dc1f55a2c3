#include "kernels/matmul/ternary_weights.h"

#include <algorithm>
#include <cmath>

#include "kernels/decode.h"
#include "kernels/matmul/matrix.h"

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
                         constant.shape[0] / tables[0],
                         run / TernaryWeights::kBlock};
  return find_signs(weights) ? std::optional(weights) : std::nullopt;
}

}  // namespace

const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t lines, int64_t depth) {
  if (matrix.stored == nullptr || !is_line_major(matrix) || matrix.stored->shape != Shape{lines, depth}) return nullptr;
  const auto& weights =
      matrix.stored->derived.get<std::optional<TernaryWeights>>([&] { return examine(*matrix.stored); });
  return weights ? &*weights : nullptr;
}

}  // namespace milrun::kernels
