// Recognises ternary weights and reads their scales, and runs one of the two kernels under the noise guard.
#include "kernels/matmul/ternary.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "core/buffer.h"
#include "core/checked.h"
#include "kernels/convert.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kPaletteEntries = 4;

/// Takes the pattern from the first palette that is not all zeros. Returns false if there is none.
bool find_signs(std::span<const float> entries, TernaryWeights& weights) {
  const int64_t unit = std::ranges::find_if(entries, [](float entry) { return entry != 0; }) - entries.begin();
  if (unit == std::ssize(entries)) return false;
  weights.unit_entry = static_cast<int>(unit % kPaletteEntries);
  for (int i = 0; i < kPaletteEntries; ++i) {
    const float entry = entries[unit - weights.unit_entry + i];
    weights.signs.at(i) = entry == 0 ? 0 : entry == entries[unit] ? 1 : -1;
  }
  return true;
}

/// Finds the pattern and each channel's typical scale. Returns false unless every palette has that pattern.
bool read_palettes(TernaryWeights& weights) {
  constexpr int64_t kEntriesAtOnce = 4096;
  const int64_t rows = weights.tables->shape[0];
  const int64_t length = weights.blocks / weights.blocks_per_table * kPaletteEntries;
  const int64_t group = ceil_div(kEntriesAtOnce, length);
  std::vector<float> entries(group * length);
  std::vector<float> typical(rows);
  bool is_known = false;
  for (int64_t row = 0; row < rows; row += group) {
    const int64_t count = std::min(group, rows - row);
    decode_floats(*weights.tables, row * length, count * length, entries.data());
    is_known = is_known || find_signs(std::span(entries).first(count * length), weights);
    if (is_known && !follow_signs(weights, {entries.data(), length, count, length}, &typical[row])) return false;
  }
  weights.channel_scales.resize(rows * weights.channels_per_table);
  for (int64_t i = 0; i < weights.channels_per_table; ++i) {
    for (int64_t row = 0; row < rows; ++row)
      weights.channel_scales[row * weights.channels_per_table + i] = typical[row];
  }
  return is_known;
}

/// `read_scales` for the usual form, in which each block has its own palette in fp16. Picking the scales before they
/// are widened makes it three times as fast.
void read_fp16_scales(const TernaryWeights& weights, const std::uint16_t* entries, Range channels, Range blocks,
                      float* out, int64_t stride) {
  constexpr int64_t kChannels = 64;
  const int64_t per_channel = weights.blocks * kPaletteEntries;
  for (int64_t first = 0; first < channels.count; first += kChannels) {
    const int64_t count = std::min(kChannels, channels.count - first);
    for (int64_t block = 0; block < blocks.count; ++block) {
      const std::uint16_t* entry = entries + (channels.first + first) * per_channel +
                                   (blocks.first + block) * kPaletteEntries + weights.unit_entry;
      std::uint16_t scales[kChannels];
      for (int64_t i = 0; i < count; ++i) scales[i] = entry[i * per_channel];
      widen_to_floats(DType::kFp16, scales, 0, count, out + block * stride + first);
    }
  }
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
  if (!read_palettes(weights)) return std::nullopt;
  return weights;
}

}  // namespace

const TernaryWeights* ternary_weights_of(const Matrix& matrix, int64_t channels, int64_t k_size) {
  if (!is_plain_constant(matrix) || !is_row_major(matrix) || matrix.stored->shape != Shape{channels, k_size})
    return nullptr;
  const auto& weights =
      matrix.stored->derived.get<std::optional<TernaryWeights>>([&] { return examine(*matrix.stored); });
  return weights ? &*weights : nullptr;
}

void read_scales(const TernaryWeights& weights, Range channels, Range blocks, float* out, int64_t stride) {
  const std::uint16_t* fp16 = fp16_of(Matrix::row_major(*weights.tables, 0, kPaletteEntries));
  if (fp16 != nullptr && weights.channels_per_table == 1 && weights.blocks_per_table == 1)
    return read_fp16_scales(weights, fp16, channels, blocks, out, stride);
  const int64_t per_channel = weights.blocks / weights.blocks_per_table * kPaletteEntries;
  const int64_t first = blocks.first / weights.blocks_per_table * kPaletteEntries;
  const int64_t count = ((blocks.end() - 1) / weights.blocks_per_table + 1) * kPaletteEntries - first;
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
          entries + (blocks.first + block) / weights.blocks_per_table * kPaletteEntries - first + weights.unit_entry;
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
