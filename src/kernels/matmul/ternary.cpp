// Recognises ternary weights and reads their scales, and runs one of the two kernels under the noise guard.
#include "kernels/matmul/ternary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/buffer.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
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

std::vector<float> typical_scales(const TernaryWeights& weights, int64_t channels) {
  constexpr int64_t kChannels = 256;
  std::vector<float> scales(kChannels * weights.blocks);
  std::vector<float> typical;
  for (int64_t first = 0; first < channels; first += kChannels) {
    const int64_t count = std::min(kChannels, channels - first);
    read_scales(weights, {first, count}, {0, weights.blocks}, scales.data(), kChannels);
    double means[kChannels] = {};
    add_column_squares({scales.data(), kChannels, weights.blocks, count}, 1 / static_cast<double>(weights.blocks),
                       means);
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
  TernaryWeights weights{.indices = reinterpret_cast<const std::uint8_t*>(palette->indices->as<Dense>()->bytes.data()),
                         .tables = palette->table.get(),
                         .blocks = constant.shape[1] / TernaryWeights::kBlock,
                         .channels_per_table = constant.shape[0] / tables[0],
                         .blocks_per_table = run / TernaryWeights::kBlock};
  if (!find_signs(weights)) return std::nullopt;
  weights.channel_scales = typical_scales(weights, constant.shape[0]);
  return weights;
}

/// Null unless the matrix is such a constant, whole. The palettes are read on first use.
const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t channels, int64_t k_size) {
  if (matrix.stored == nullptr || !is_row_major(matrix) || matrix.stored->shape != Shape{channels, k_size})
    return nullptr;
  const auto& weights =
      matrix.stored->derived.get<std::optional<TernaryWeights>>([&] { return examine(*matrix.stored); });
  return weights ? &*weights : nullptr;
}

}  // namespace

void read_scales(const TernaryWeights& weights, Range channels, Range blocks, float* out, int64_t stride) {
  constexpr int64_t kEntries = 4;
  const int64_t per_channel = weights.blocks / weights.blocks_per_table * kEntries;
  const int64_t first = blocks.first / weights.blocks_per_table * kEntries;
  const int64_t count = ((blocks.end() - 1) / weights.blocks_per_table + 1) * kEntries - first;
  // Whole channels are decoded many at a time.
  const int64_t group = count == per_channel ? 32 : 1;
  const int64_t last_table = (channels.end() - 1) / weights.channels_per_table;
  thread_local Buffer scratch;
  auto* entries = scratch.reserve_for<float>(group * count);
  for (int64_t channel = channels.first; channel < channels.end();) {
    const int64_t table = channel / weights.channels_per_table;
    const int64_t tables = std::min(group, last_table + 1 - table);
    const int64_t end = std::min(channels.end(), (table + tables) * weights.channels_per_table);
    decode_floats(*weights.tables, table * per_channel + first, tables * count, entries);
    for (int64_t block = 0; block < blocks.count; ++block) {
      const float* entry =
          entries + (blocks.first + block) / weights.blocks_per_table * kEntries - first + weights.unit_entry;
      float* scales = out + block * stride + (channel - channels.first);
      for (int64_t i = 0, used = channel - table * weights.channels_per_table; i < end - channel; ++i) {
        scales[i] = *entry;
        if (++used < weights.channels_per_table) continue;
        used = 0;
        entry += count;
      }
    }
    channel = end;
  }
}

bool are_accurate(std::span<const TableNoise> rows, std::span<const float> rms) {
  constexpr float kSilence = 1e-30F;
  const float mean_square =
      std::transform_reduce(rms.begin(), rms.end(), rms.begin(), 0.0F) / static_cast<float>(rms.size());
  // With weights of one size in every column, the noise is at most kBlock times the signal, in their units.
  const float noise_weight = mean_square / (1.2F * TernaryWeights::kBlock);
  return std::ranges::all_of(rows, [&](const TableNoise& row) {
    return std::isfinite(row.signal + row.noise) && row.noise * noise_weight <= row.signal + kSilence;
  });
}

void report_noise(std::span<const TableNoise> rows, const TernaryWeights& weights, NoiseGuard& guard) {
  std::ranges::transform(rows, guard.position_noise(), &TableNoise::noise);
  const double noise = std::reduce(guard.position_noise(), guard.position_noise() + rows.size());
  if (guard.wants_tallies()) {
    guard.add_total_noise(weights.channel_scales.data(), kTableNoise * noise);
  } else {
    guard.add_unplaced_noise(noise);
  }
}

bool suits_ternary_lut(const Matmul& problem) {
  // With fewer rows of weights, building the LUTs takes longer than using them.
  constexpr int64_t kLeastChannels = 128;
  return problem.n >= kLeastChannels && has_memory_luts() &&
         ternary_weights_of(problem.b, problem.n, problem.k) != nullptr;
}

bool gemm_ternary_lut(const Context& context, const Matmul& problem) {
  if (problem.row_bias != nullptr) return false;
  const TernaryWeights* weights = ternary_weights_of(problem.b, problem.n, problem.k);
  const Equalization& equalization = equalization_of(context, problem.b, problem.n, problem.k);
  const std::span<const float> rms = equalization.for_activations;
  return NoiseGuard::run(context, problem, equalization, [&](NoiseGuard* guard) -> std::optional<double> {
    const auto kernel = has_register_luts() ? gemm_register_luts : gemm_memory_luts;
    if (!kernel(context, problem, *weights, rms, guard)) return std::nullopt;
    const double squares = sum_of_squares(weights->channel_scales.data(), problem.n);
    return kTableNoise * squares / static_cast<double>(problem.n * problem.k);
  });
}

}  // namespace milrun::kernels
