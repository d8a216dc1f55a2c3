#include "kernels/matmul.h"

#include <algorithm>

#include "kernels/matmul/exact_operands.h"
#include "kernels/matmul/matrix.h"
#include "kernels/matmul/methods.h"

namespace milrun::kernels {
namespace {

struct MayPack {};

/// Rounding costs each activation about what 16 multiplications do, so it pays only against enough weights.
bool integers_pay(const Context& context, const Product& product) {
  constexpr int64_t kLeastLines = 48;
  constexpr int64_t kLeastDepth = 48;
  if (!may_round(context.arithmetic)) return false;
  const bool is_left = product.left.stored != nullptr;
  if (is_left == (product.right.stored != nullptr)) return false;
  if ((is_left ? product.rows : product.columns) < kLeastLines || product.depth < kLeastDepth) return false;
  // In a filter bank nothing cancels, so fp16 gets even the faintest band right. Integers would round that to 0.
  if (!has_negative(*(is_left ? product.left : product.right).stored)) return false;
  return context.arithmetic == Arithmetic::kAsInt8 || !has_exact_terms(product);
}

}  // namespace

void start_sums(const Product& product, const Tile& tile, float* sums, int64_t stride) {
  for (int64_t i = 0; i < tile.rows; ++i, sums += stride) {
    std::fill_n(sums, tile.columns, product.row_bias != nullptr ? product.row_bias[tile.row + i] : 0.0F);
    if (product.column_bias != nullptr)
      std::transform(sums, sums + tile.columns, product.column_bias + tile.column, sums, std::plus());
  }
}

void store_sums(const Product& product, bool is_exchanged, const Tile& tile, const float* sums, int64_t stride) {
  const Tile place = is_exchanged ? Tile{tile.column, tile.columns, tile.row, tile.rows} : tile;
  float* out = product.out + place.row * product.out_stride + place.column;
  if (is_exchanged) {
    transpose(sums, stride, tile.rows, tile.columns, out, product.out_stride);
  } else {
    for (int64_t i = 0; i < tile.rows; ++i) std::copy_n(sums + i * stride, tile.columns, out + i * product.out_stride);
  }
  if (product.finish != nullptr) (*product.finish)(place);
}

void multiply(const Context& context, const Product& product) {
  if (product.rows == 0 || product.columns == 0) return;
  if (product.depth == 0) {
    const Tile all{0, product.rows, 0, product.columns};
    start_sums(product, all, product.out, product.out_stride);
    if (product.finish != nullptr) (*product.finish)(all);
    return;
  }
  if (multiply_sparse(context, product)) return;
  if (std::min(product.rows, product.columns) <= kMaxThinLines) {
    multiply_thin(context, product);
  } else if (!integers_pay(context, product) ||
             !(multiply_ternary(context, product) || multiply_tiled_integers(context, product))) {
    multiply_tiled_floats(context, product);
  }
}

void allow_packing(const Constant& constant) {
  constant.derived.get<MayPack>([] { return MayPack{}; });
}

bool may_pack(const Constant& constant) { return constant.derived.find<MayPack>() != nullptr; }

}  // namespace milrun::kernels
