#include "kernels/matmul/balance.h"

#include <algorithm>
#include <cmath>

#include "core/thread_pool.h"
#include "kernels/matmul/matrix.h"

namespace milrun::kernels {
namespace {

Balance measure(const Context& context, const Matrix& weights, int64_t lines, int64_t depth) {
  constexpr int64_t kDepths = 512;
  constexpr int64_t kLines = 8;
  Balance balance{std::vector<float>(depth), std::vector<float>(depth)};
  parallel_for(context.threads, ceil_div(depth, kDepths), [&](int64_t piece) {
    const Range range{piece * kDepths, std::min(kDepths, depth - piece * kDepths)};
    float values[kLines][kDepths] = {};
    float squares[kDepths] = {};
    for (int64_t line = 0; line < lines; line += kLines) {
      const int64_t count = std::min(kLines, lines - line);
      read_lines(weights, {line, count}, range, values[0], kDepths);
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t k = 0; k < kDepths; ++k) squares[k] += values[i][k] * values[i][k];
      }
    }
    for (int64_t k = 0; k < range.count; ++k) {
      const float size = std::sqrt(squares[k] / static_cast<float>(lines));
      balance.for_activations[range.first + k] = size;
      balance.for_weights[range.first + k] = size > 0 ? 1 / size : 0;
    }
  });
  balance.is_finite = std::ranges::all_of(balance.for_activations, [](float size) { return std::isfinite(size); });
  return balance;
}

}  // namespace

const Balance& balance_of(const Context& context, const Matrix& weights, int64_t lines, int64_t depth) {
  return cache_of(weights, lines, depth).get<Balance>([&] { return measure(context, weights, lines, depth); });
}

}  // namespace milrun::kernels
