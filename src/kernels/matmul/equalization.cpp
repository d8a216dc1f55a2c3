#include "kernels/matmul/equalization.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/matrix.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kRowsAtOnce = 4;

/// A factor for column k, between 0.85 and 1.15, from the fraction of k times the golden ratio. Without it equal
/// weights, as in a matrix that takes a mean, would get equal quantization errors, and those add up where the
/// activations have one sign.
float dither(int64_t k) {
  constexpr std::uint32_t kGoldenFraction = 0x9E3779B9;
  return 0.85F + 0.3F * 0x1p-32F * static_cast<float>(static_cast<std::uint32_t>(k) * kGoldenFraction);
}

float unused_share(const float* row, int64_t k_size) {
  // A fifth of normally distributed weights are below a quarter of their root mean square.
  const auto level = static_cast<float>(sum_of_squares(row, k_size) / static_cast<double>(16 * k_size));
  return static_cast<float>(count_small(row, k_size, level)) / static_cast<float>(k_size);
}

/// Quarters count as well as integers, since Winograd's transform makes them of integer weights.
bool has_only_quarters(std::span<const float> row) {
  return std::ranges::all_of(row, [](float weight) { return 4 * weight == std::trunc(4 * weight); }) &&
         std::ranges::any_of(row, [](float weight) { return weight != 0; });
}

Equalization measure(const Context& context, const Matrix& weights, int64_t channels, int64_t k_size) {
  // The parts are the same for any thread count, and so is the order of the sums.
  constexpr int64_t kParts = 8;

  std::vector<double> squares(kParts * k_size);
  std::array<float, kParts> unused{};
  std::array<std::vector<int64_t>, kParts> integer_channels;
  parallel_for(threads_for(context, 8 * channels * k_size), kParts, [&](int64_t part) {
    std::vector<float> values(kRowsAtOnce * k_size);
    double* sums = squares.data() + part * k_size;
    for (int64_t row = channels * part / kParts, end = channels * (part + 1) / kParts; row < end; row += kRowsAtOnce) {
      if (end - row < kRowsAtOnce) std::ranges::fill(values, 0.0F);
      read_rows(weights, {row, std::min(kRowsAtOnce, end - row)}, {0, k_size}, values.data(), k_size);
      add_column_squares({values.data(), k_size, kRowsAtOnce, k_size}, 1, sums);
      for (int64_t i = 0; i < kRowsAtOnce; ++i) {
        unused.at(part) = std::max(unused.at(part), unused_share(&values[i * k_size], k_size));
        if (has_only_quarters({&values[i * k_size], static_cast<size_t>(k_size)}))
          integer_channels.at(part).push_back(row + i);
      }
    }
  });
  Equalization equalization{.most_unused = std::ranges::max(unused)};
  std::ranges::copy(std::views::join(integer_channels), std::back_inserter(equalization.integer_channels));
  for (int64_t k = 0; k < k_size; ++k) {
    for (int64_t part = 1; part < kParts; ++part) squares[k] += squares[part * k_size + k];
    const float rms = static_cast<float>(std::sqrt(squares[k] / static_cast<double>(channels))) * dither(k);
    equalization.for_activations.push_back(rms);
    equalization.for_weights.push_back(rms > 0 ? 1 / rms : 0);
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
