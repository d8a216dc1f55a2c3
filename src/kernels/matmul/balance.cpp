#include "kernels/matmul/balance.h"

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

constexpr int64_t kLines = 4;

/// Between 0.85 and 1.15, by the fractions of multiples of the golden ratio. Equal weights, as in a matrix that takes
/// a mean, would otherwise get equal rounding errors, and those add up where the activations have one sign.
float dither(int64_t k) {
  constexpr std::uint32_t kGoldenFraction = 0x9E3779B9;
  return 0.85F + 0.3F * 0x1p-32F * static_cast<float>(static_cast<std::uint32_t>(k) * kGoldenFraction);
}

float unused_share(const float* line, int64_t depth) {
  // A fifth of normally distributed weights are below a quarter of their root mean square.
  const auto level = static_cast<float>(sum_of_squares(line, depth) / static_cast<double>(16 * depth));
  return static_cast<float>(count_small(line, depth, level)) / static_cast<float>(depth);
}

/// Winograd's transform makes quarters of whole weights.
bool is_whole(std::span<const float> line) {
  return std::ranges::all_of(line, [](float weight) { return 4 * weight == std::trunc(4 * weight); }) &&
         std::ranges::any_of(line, [](float weight) { return weight != 0; });
}

Balance measure(const Context& context, const Matrix& weights, int64_t lines, int64_t depth) {
  // The parts are the same for any thread count, and so is the order of the sums.
  constexpr int64_t kParts = 8;

  std::vector<double> squares(kParts * depth);
  std::array<float, kParts> unused{};
  std::array<std::vector<int64_t>, kParts> whole_lines;
  parallel_for(threads_for(context, 8 * lines * depth), kParts, [&](int64_t part) {
    std::vector<float> values(kLines * depth);
    double* sums = squares.data() + part * depth;
    for (int64_t line = lines * part / kParts, end = lines * (part + 1) / kParts; line < end; line += kLines) {
      if (end - line < kLines) std::ranges::fill(values, 0.0F);
      read_rows(weights, {line, std::min(kLines, end - line)}, {0, depth}, values.data(), depth);
      add_column_squares({values.data(), depth, kLines, depth}, 1, sums);
      for (int64_t i = 0; i < kLines; ++i) {
        unused.at(part) = std::max(unused.at(part), unused_share(&values[i * depth], depth));
        if (is_whole({&values[i * depth], static_cast<size_t>(depth)})) whole_lines.at(part).push_back(line + i);
      }
    }
  });
  Balance balance{.most_unused = std::ranges::max(unused)};
  std::ranges::copy(std::views::join(whole_lines), std::back_inserter(balance.whole_lines));
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t part = 1; part < kParts; ++part) squares[k] += squares[part * depth + k];
    const float size = static_cast<float>(std::sqrt(squares[k] / static_cast<double>(lines))) * dither(k);
    balance.for_activations.push_back(size);
    balance.for_weights.push_back(size > 0 ? 1 / size : 0);
  }
  balance.is_finite = std::ranges::all_of(balance.for_activations, [](float size) { return std::isfinite(size); });
  return balance;
}

}  // namespace

const Balance& balance_of(const Context& context, const Matrix& weights, int64_t lines, int64_t depth) {
  return cache_of(weights, lines, depth).get<Balance>([&] { return measure(context, weights, lines, depth); });
}

}  // namespace milrun::kernels
