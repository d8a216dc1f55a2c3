#include "kernels/matmul/equalization.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/row_scan.h"
#include "kernels/matmul/ternary.h"
#include "kernels/matrix.h"

namespace milrun::kernels {
namespace {

/// A factor for column k, between 0.85 and 1.15, from the fraction of k times the golden ratio. Without it equal
/// weights, as in a matrix that takes a mean, would get equal quantization errors, and those add up where the
/// activations have one sign.
float dither(int64_t k) {
  constexpr std::uint32_t kGoldenFraction = 0x9E3779B9;
  return 0.85F + 0.3F * 0x1p-32F * static_cast<float>(static_cast<std::uint32_t>(k) * kGoldenFraction);
}

/// Maps the pages of weights that are in a file, as a prefetch from a page that is not mapped does nothing. Linux maps
/// 64 kB for each fault. With the prefetches, this saves the scan of fp16 weights 15% of its time.
void fault_in(std::span<const std::byte> bytes) {
  constexpr size_t kSpacing = 32 << 10;
  for (size_t i = 0; i < bytes.size(); i += kSpacing) {
    [[maybe_unused]] const std::byte touched = static_cast<const volatile std::byte*>(bytes.data())[i];
  }
}

/// Reads the weights in place if it can, and else decodes a few rows at a time.
void scan_channels(const Matrix& weights, Range channels, int64_t k_size, RowScan& scan) {
  const int64_t first = channels.first * weights.row_stride;
  if (is_row_major(weights) && weights.source == nullptr) {
    if (const std::uint16_t* fp16 = fp16_of(weights))
      return scan_rows({.fp16 = fp16 + first, .stride = weights.row_stride, .rows = channels.count}, channels.first,
                       scan);
    if (const float* floats = floats_of(weights))
      return scan_rows({.floats = floats + first, .stride = weights.row_stride, .rows = channels.count}, channels.first,
                       scan);
  }
  constexpr int64_t kDecodedAtOnce = 4096;
  // Column-major weights can be read at a useful rate only for many channels at once.
  const int64_t group = round_up(ceil_div(kDecodedAtOnce, k_size), is_row_major(weights) ? 4 : 32);
  const bool is_fp16 = is_plain_constant(weights) && is_row_major(weights) && weights.row_stride == k_size &&
                       decodes_to_fp16(*weights.stored);
  thread_local Buffer scratch;
  auto* floats = scratch.reserve_for<float>(group * k_size);
  auto* fp16 = is_fp16 ? scratch.as<std::uint16_t>() : nullptr;
  for (int64_t row = channels.first; row < channels.end(); row += group) {
    const int64_t count = std::min(group, channels.end() - row);
    if (is_fp16) {
      decode_fp16(*weights.stored, weights.first + row * k_size, count * k_size, fp16);
    } else {
      read_rows(weights, {row, count}, {0, k_size}, floats, k_size);
    }
    scan_rows({floats, fp16, k_size, count}, row, scan);
  }
}

Equalization measure(const Context& context, const Matrix& weights, int64_t channels, int64_t k_size) {
  // The parts are the same for any thread count, and so is the order of the sums.
  constexpr int64_t kParts = 8;
  std::array<RowScan, kParts> parts;
  const TernaryWeights* ternary = ternary_weights_of(weights, channels, k_size);
  parallel_for(threads_for(context, 4 * channels * k_size), kParts, [&](int64_t part) {
    const int64_t first = channels * part / kParts;
    RowScan scan{.column_squares = std::vector<float>(k_size)};
    const Range range{first, channels * (part + 1) / kParts - first};
    fault_in(stored_bytes_of(weights, range));
    ternary != nullptr ? scan_ternary_rows(*ternary, range, scan) : scan_channels(weights, range, k_size, scan);
    parts.at(part) = std::move(scan);
  });
  Equalization equalization{.for_activations = std::vector<float>(k_size), .for_weights = std::vector<float>(k_size)};
  std::vector<float>& sums = equalization.for_activations;
  for (const RowScan& part : parts) {
    std::ranges::transform(sums, part.column_squares, sums.begin(), std::plus());
    equalization.most_unused =
        std::max(equalization.most_unused, static_cast<float>(part.most_small) / static_cast<float>(k_size));
    // Quarters count as well as integers, since Winograd's transform makes them of integer weights.
    std::ranges::copy(part.quarter_rows, std::back_inserter(equalization.integer_channels));
  }
  const float share = 1 / std::sqrt(static_cast<float>(channels));
  for (int64_t k = 0; k < k_size; ++k) {
    const float rms = std::sqrt(sums[k]) * share * dither(k);
    equalization.for_activations[k] = rms;
    equalization.for_weights[k] = rms > 0 ? 1 / rms : 0;
  }
  equalization.is_finite =
      std::ranges::all_of(equalization.for_activations, [](float rms) { return std::isfinite(rms); });
  return equalization;
}

}  // namespace

const Equalization& equalization_of(const Context& context, const Matrix& weights, int64_t channels, int64_t k_size) {
  return cache_of(weights, channels, k_size).get<Equalization>([&] {
    return measure(context, weights, channels, k_size);
  });
}

}  // namespace milrun::kernels
