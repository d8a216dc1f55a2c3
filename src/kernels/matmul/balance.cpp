#include "kernels/matmul/balance.h"

#include <algorithm>
#include <cmath>

#include "core/thread_pool.h"
#include "kernels/matmul/matrix.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kLines = 4;

void add_squares(const float* __restrict lines, int64_t depth, float* __restrict sums) {
  for (int64_t k = 0; k < depth; ++k) {
    float sum = 0;
    for (int64_t i = 0; i < kLines; ++i) sum += lines[i * depth + k] * lines[i * depth + k];
    sums[k] += sum;
  }
}

Balance measure(const Context& context, const Matrix& weights, int64_t lines, int64_t depth) {
  // The parts are the same for any thread count, and so is the order of the sums.
  constexpr int64_t kParts = 8;

  std::vector<float> squares(kParts * depth);
  parallel_for(threads_for(context, 8 * lines * depth), kParts, [&](int64_t part) {
    std::vector<float> values(kLines * depth);
    float* sums = squares.data() + part * depth;
    for (int64_t line = lines * part / kParts, end = lines * (part + 1) / kParts; line < end; line += kLines) {
      if (end - line < kLines) std::ranges::fill(values, 0.0F);
      read_lines(weights, {line, std::min(kLines, end - line)}, {0, depth}, values.data(), depth);
      add_squares(values.data(), depth, sums);
    }
  });
  Balance balance;
  for (int64_t k = 0; k < depth; ++k) {
    for (int64_t part = 1; part < kParts; ++part) squares[k] += squares[part * depth + k];
    const float size = std::sqrt(squares[k] / static_cast<float>(lines));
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
