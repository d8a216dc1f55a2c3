// Matmul with sparse weights, at a cost in proportion to the weights that are there. Each task turns the bit mask of 64
// rows into CSR form. The activations are transposed, so each weight takes one multiply-add for a vector of them.
#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/matrix.h"
#include "kernels/prepack.h"
#include "kernels/squares.h"

namespace milrun::kernels {
namespace {

/// The rows of the weights in a task, and the rows of the activations whose sums are held at a time.
constexpr int64_t kSparseTile = 64;

/// Some rows of the weights in CSR form, in a buffer of this thread's.
struct SparseRows {
  SparseRows(const Matrix& matrix, Range rows, int64_t k_size) {
    const Sparse& sparse = *matrix.stored->as<Sparse>();
    const int64_t first = matrix.first + rows.first * k_size;
    const int64_t skipped = count_ones(*sparse.mask, first);
    const int64_t count = count_ones(*sparse.mask, first + rows.count * k_size) - skipped;
    thread_local Buffer scratch;
    indices = scratch.reserve_for<int64_t>(2 * count);
    values = reinterpret_cast<float*>(indices + count);
    decode_floats(*sparse.values, skipped, count, values);
    int64_t* next = indices;
    for (int64_t i = 0, begin = first; i < rows.count; ++i, begin += k_size) {
      for_each_one(*sparse.mask, begin, begin + k_size, [&](int64_t position) { *next++ = position - begin; });
      starts[i + 1] = next - indices;
    }
  }

  float* values;
  int64_t* indices;
  int64_t starts[kSparseTile + 1] = {};  ///< Per row, and then the end.
};

/// For one of a few rows of activations, whose elements are `stride` apart.
float dot(const float* values, const int64_t* indices, int64_t count, const float* x, int64_t stride) {
  constexpr int64_t kChains = 4;
  float sums[kChains] = {};
  int64_t k = 0;
  for (; k + kChains <= count; k += kChains) {
    for (int64_t i = 0; i < kChains; ++i) sums[i] += values[k + i] * x[indices[k + i] * stride];
  }
  for (; k < count; ++k) sums[0] += values[k] * x[indices[k] * stride];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// sums[i][j] += row i of the weights times column j of `block`, which is [K, width].
void add_block(const SparseRows& entries, int64_t channels, const float* block, int64_t width, float* sums,
               std::vector<const float*>& rows) {
  for (int64_t i = 0; i < channels; ++i, sums += kSparseTile) {
    const float* values = entries.values + entries.starts[i];
    const int64_t* indices = entries.indices + entries.starts[i];
    const int64_t count = entries.starts[i + 1] - entries.starts[i];
    if (width <= kMaxGemvRows) {
      for (int64_t j = 0; j < width; ++j) sums[j] += dot(values, indices, count, block + j, width);
    } else {
      rows.resize(std::max(rows.size(), static_cast<size_t>(count)));
      for (int64_t k = 0; k < count; ++k) rows[k] = block + indices[k] * width;
      add_multiples(values, rows.data(), count, width, sums);
    }
  }
}

/// How many weights the dense methods multiply in the time of one here. With a few rows of activations, the time goes
/// on finding the weights in the mask. A dense GEMV has to do that too, unless it may keep a prepacked copy.
int64_t cost_ratio(const Constant& weights, int64_t rows) {
  if (rows > kMaxGemvRows) return 10;
  return may_prepack(weights, Prepack::kGemm) ? 64 : 3;
}

}  // namespace

bool suits_sparse(const Matmul& problem) {
  const bool is_a = problem.a.stored != nullptr;
  const Matrix& weights = is_a ? problem.a : problem.b;
  const Sparse* sparse = weights.stored != nullptr ? weights.stored->as<Sparse>() : nullptr;
  if (sparse == nullptr || !is_row_major(weights) || weights.row_stride != problem.k) return false;
  const int64_t ratio = cost_ratio(*weights.stored, is_a ? problem.n : problem.m);
  return sparse->values->shape.count() * ratio <= weights.stored->shape.count();
}

bool matmul_sparse(const Context& context, const Matmul& given) {
  const bool is_swapped = given.a.stored == nullptr;
  const Matmul problem = is_swapped ? swapped(given) : given;
  const Matrix& weights = problem.a;
  const int threads = threads_for(context, problem.m * problem.n * problem.k);
  constexpr int64_t kColumnsAtOnce = 16 * kSparseTile;
  thread_local Buffer scratch;
  auto* blocks = scratch.reserve_for<float>(std::min(kColumnsAtOnce, problem.n) * problem.k);
  for (int64_t first = 0; first < problem.n; first += kColumnsAtOnce) {
    const int64_t count = std::min(kColumnsAtOnce, problem.n - first);
    const auto columns_of = [&](int64_t block) {
      return Range{first + block * kSparseTile, std::min(kSparseTile, count - block * kSparseTile)};
    };
    std::atomic<bool> is_finite = true;
    parallel_for(threads, ceil_div(count, kSparseTile), [&](int64_t block) {
      float* values = blocks + block * kSparseTile * problem.k;
      read_columns(problem.b, columns_of(block), {0, problem.k}, values, columns_of(block).count);
      if (!std::isfinite(sum_of_squares(values, columns_of(block).count * problem.k))) is_finite = false;
    });
    if (!is_finite) return false;
    parallel_for(threads, ceil_div(problem.m, kSparseTile), [&](int64_t task) {
      const Range rows{task * kSparseTile, std::min(kSparseTile, problem.m - task * kSparseTile)};
      const SparseRows entries(weights, rows, problem.k);
      std::vector<const float*> pointers;
      for (int64_t block = 0; block * kSparseTile < count; ++block) {
        float sums[kSparseTile * kSparseTile];
        const Tile tile{rows.first, rows.count, columns_of(block).first, columns_of(block).count};
        start_sums(problem, tile, sums, kSparseTile);
        add_block(entries, rows.count, blocks + block * kSparseTile * problem.k, tile.columns, sums, pointers);
        store_sums(problem, is_swapped, tile, sums, kSparseTile);
      }
    });
  }
  return true;
}

}  // namespace milrun::kernels
