// Products with sparse weights, at a cost in proportion to the weights that are there.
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

/// Lines of the weights in a task, and lines of the activations whose sums are held at a time.
constexpr int64_t kLines = 64;

/// The weights of some lines, with the depth of each.
struct Entries {
  Entries(const Matrix& matrix, Range lines, int64_t depth) {
    const Sparse& sparse = *matrix.stored->as<Sparse>();
    const int64_t first = matrix.first + lines.first * depth;
    const int64_t skipped = count_ones(*sparse.mask, first);
    const int64_t count = count_ones(*sparse.mask, first + lines.count * depth) - skipped;
    thread_local Buffer scratch;
    depths = scratch.reserve_for<int64_t>(2 * count);
    values = reinterpret_cast<float*>(depths + count);
    decode_floats(*sparse.values, skipped, count, values);
    int64_t* next = depths;
    for (int64_t i = 0, begin = first; i < lines.count; ++i, begin += depth) {
      for_each_one(*sparse.mask, begin, begin + depth, [&](int64_t position) { *next++ = position - begin; });
      starts[i + 1] = next - depths;
    }
  }

  float* values;
  int64_t* depths;
  int64_t starts[kLines + 1] = {};  ///< Per line, and then the end.
};

/// For one of a few lines of activations, whose elements are `stride` apart.
float dot(const float* values, const int64_t* depths, int64_t count, const float* x, int64_t stride) {
  constexpr int64_t kChains = 4;
  float sums[kChains] = {};
  int64_t k = 0;
  for (; k + kChains <= count; k += kChains) {
    for (int64_t i = 0; i < kChains; ++i) sums[i] += values[k + i] * x[depths[k + i] * stride];
  }
  for (; k < count; ++k) sums[0] += values[k] * x[depths[k] * stride];
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

/// sums[i][j] += line i of the weights times line j of `block`, which is [depth, width].
void add_block(const Entries& entries, int64_t lines, const float* block, int64_t width, float* sums,
               std::vector<const float*>& rows) {
  for (int64_t i = 0; i < lines; ++i, sums += kLines) {
    const float* values = entries.values + entries.starts[i];
    const int64_t* depths = entries.depths + entries.starts[i];
    const int64_t count = entries.starts[i + 1] - entries.starts[i];
    if (width <= kMaxGemvRows) {
      for (int64_t j = 0; j < width; ++j) sums[j] += dot(values, depths, count, block + j, width);
    } else {
      rows.resize(std::max(rows.size(), static_cast<size_t>(count)));
      for (int64_t k = 0; k < count; ++k) rows[k] = block + depths[k] * width;
      add_multiples(values, rows.data(), count, width, sums);
    }
  }
}

/// How many weights of a dense product cost what one does here. With a few rows, finding the weights is the cost, which
/// a dense product pays too unless it may keep a copy.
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
  constexpr int64_t kColumnsAtOnce = 16 * kLines;
  thread_local Buffer scratch;
  auto* blocks = scratch.reserve_for<float>(std::min(kColumnsAtOnce, problem.n) * problem.k);
  for (int64_t first = 0; first < problem.n; first += kColumnsAtOnce) {
    const int64_t count = std::min(kColumnsAtOnce, problem.n - first);
    const auto columns_of = [&](int64_t block) {
      return Range{first + block * kLines, std::min(kLines, count - block * kLines)};
    };
    std::atomic<bool> is_finite = true;
    parallel_for(threads, ceil_div(count, kLines), [&](int64_t block) {
      float* values = blocks + block * kLines * problem.k;
      read_columns(problem.b, columns_of(block), {0, problem.k}, values, columns_of(block).count);
      if (!std::isfinite(sum_of_squares(values, columns_of(block).count * problem.k))) is_finite = false;
    });
    if (!is_finite) return false;
    parallel_for(threads, ceil_div(problem.m, kLines), [&](int64_t task) {
      const Range rows{task * kLines, std::min(kLines, problem.m - task * kLines)};
      const Entries entries(weights, rows, problem.k);
      std::vector<const float*> pointers;
      for (int64_t block = 0; block * kLines < count; ++block) {
        float sums[kLines * kLines];
        const Tile tile{rows.first, rows.count, columns_of(block).first, columns_of(block).count};
        start_sums(problem, tile, sums, kLines);
        add_block(entries, rows.count, blocks + block * kLines * problem.k, tile.columns, sums, pointers);
        store_sums(problem, is_swapped, tile, sums, kLines);
      }
    });
  }
  return true;
}

}  // namespace milrun::kernels
