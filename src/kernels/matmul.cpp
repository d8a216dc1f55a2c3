#include "kernels/matmul.h"

#include <algorithm>

#include "kernels/matmul/exact_operands.h"
#include "kernels/matmul/methods.h"
#include "kernels/matrix.h"

namespace milrun::kernels {
namespace {

/// Rounding costs each activation about what 16 multiplications do, so it pays only against enough weights.
bool integers_pay(const Context& context, const Matmul& problem) {
  constexpr int64_t kLeastLines = 48;
  constexpr int64_t kLeastDepth = 48;
  if (!may_quantize(context.arithmetic)) return false;
  const bool is_left = problem.a.stored != nullptr;
  if (is_left == (problem.b.stored != nullptr)) return false;
  if ((is_left ? problem.m : problem.n) < kLeastLines || problem.k < kLeastDepth) return false;
  // In a filter bank nothing cancels, so fp16 gets even the faintest band right. Integers would round that to 0.
  if (!has_negative(*(is_left ? problem.a : problem.b).stored)) return false;
  return context.arithmetic == Arithmetic::kAsInt8 || !has_exact_terms(problem);
}

}  // namespace

void start_sums(const Matmul& problem, const Tile& tile, float* sums, int64_t stride) {
  for (int64_t i = 0; i < tile.rows; ++i, sums += stride) {
    std::fill_n(sums, tile.columns, problem.row_bias != nullptr ? problem.row_bias[tile.row + i] : 0.0F);
    if (problem.column_bias != nullptr)
      std::transform(sums, sums + tile.columns, problem.column_bias + tile.column, sums, std::plus());
  }
}

void store_sums(const Matmul& problem, bool is_exchanged, const Tile& tile, const float* sums, int64_t stride) {
  const Tile place = is_exchanged ? Tile{tile.column, tile.columns, tile.row, tile.rows} : tile;
  float* out = problem.out + place.row * problem.out_stride + place.column;
  if (is_exchanged) {
    transpose(sums, stride, tile.rows, tile.columns, out, problem.out_stride);
  } else {
    for (int64_t i = 0; i < tile.rows; ++i) std::copy_n(sums + i * stride, tile.columns, out + i * problem.out_stride);
  }
  if (problem.epilogue != nullptr) (*problem.epilogue)(place);
}

void matmul(const Context& context, const Matmul& problem) {
  if (problem.m == 0 || problem.n == 0) return;
  if (problem.k == 0) {
    const Tile all{0, problem.m, 0, problem.n};
    start_sums(problem, all, problem.out, problem.out_stride);
    if (problem.epilogue != nullptr) (*problem.epilogue)(all);
    return;
  }
  if (multiply_sparse(context, problem)) return;
  if (std::min(problem.m, problem.n) <= kMaxThinLines) {
    multiply_thin(context, problem);
  } else if (!integers_pay(context, problem) ||
             !(multiply_ternary(context, problem) || multiply_tiled_integers(context, problem))) {
    multiply_tiled_floats(context, problem);
  }
}

}  // namespace milrun::kernels
