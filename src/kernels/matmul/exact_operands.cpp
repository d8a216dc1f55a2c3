// Finds the matmuls that fp16 gets exactly right, and a quantized kernel would not. Each scan stops at the first value
// that rules the case out, which for trained weights and their activations is among the first few.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "kernels/decode.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

bool has_bits_at_most(float value, int bits) {
  return (std::bit_cast<std::uint32_t>(value) & ((1U << (24U - bits)) - 1)) == 0;
}

bool is_fp16_value(float value) { return has_bits_at_most(value, 11); }
bool is_coarse(float value) { return has_bits_at_most(value, 4) || value == std::trunc(value); }

enum class Scan : std::uint8_t { kZeros, kHolds, kFails };

template <bool kTest(float)>
Scan scan_run(const float* values, int64_t count) {
  // Long runs of zeros come from ReLU and from padding. This loop has no branch, so the compiler vectorizes it.
  std::uint32_t bits = 0;
  for (int64_t i = 0; i < count; ++i) bits |= std::bit_cast<std::uint32_t>(values[i]);
  if (std::bit_cast<float>(bits) == 0) return Scan::kZeros;
  return std::all_of(values, values + count, kTest) ? Scan::kHolds : Scan::kFails;
}

/// Whether every element passes the test. A matrix of only zeros does not count, as the quantized kernels get it right.
template <bool kTest(float)>
bool holds_for_all(const Matrix& matrix, int64_t rows, int64_t k_size) {
  std::array<float, 64> strip{};
  const bool is_by_row = is_row_major(matrix);
  const int64_t length = is_by_row ? k_size : rows;
  Scan scan = Scan::kZeros;
  for (int64_t outer = 0; outer < (is_by_row ? rows : k_size); ++outer) {
    for (int64_t first = 0; first < length; first += std::ssize(strip)) {
      const Range inner{first, std::min(std::ssize(strip), length - first)};
      if (is_by_row) {
        read_rows(matrix, {outer, 1}, inner, strip.data(), inner.count);
      } else {
        read_columns(matrix, inner, {outer, 1}, strip.data(), inner.count);
      }
      scan = std::max(scan, scan_run<kTest>(strip.data(), inner.count));
      if (scan == Scan::kFails) return false;
    }
  }
  return scan == Scan::kHolds;
}

struct WeightKind {
  bool has_negative = false;
  bool is_coarse = true;
};

const WeightKind& kind_of(const Constant& weights) {
  return weights.derived.get<WeightKind>([&] {
    WeightKind kind;
    std::array<float, 256> strip{};
    const int64_t count = weights.shape.count();
    for (int64_t first = 0; first < count && (kind.is_coarse || !kind.has_negative); first += std::ssize(strip)) {
      decode_floats(weights, first, std::min(std::ssize(strip), count - first), strip.data());
      kind.has_negative = kind.has_negative || std::ranges::any_of(strip, [](float weight) { return weight < 0; });
      kind.is_coarse = kind.is_coarse && std::ranges::all_of(strip, is_coarse);
    }
    return kind;
  });
}

}  // namespace

bool has_exact_terms(const Matmul& problem) {
  const bool is_left = problem.a.stored != nullptr;
  const Matrix& activations = is_left ? problem.b : problem.a;
  const int64_t positions = is_left ? problem.n : problem.m;
  return holds_for_all<is_coarse>(activations, positions, problem.k) ||
         (kind_of(*(is_left ? problem.a : problem.b).stored).is_coarse &&
          holds_for_all<is_fp16_value>(activations, positions, problem.k));
}

bool are_fp16_values(const Matrix& matrix, int64_t rows, int64_t k_size) {
  return holds_for_all<is_fp16_value>(matrix, rows, k_size);
}

bool has_negative(const Constant& weights) { return kind_of(weights).has_negative; }

}  // namespace milrun::kernels
