// Products with sparse weights, at a cost in proportion to the weights that are there.
#include <algorithm>
#include <bit>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/matmul/matrix.h"
#include "kernels/matmul/methods.h"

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
    values.resize(count_ones(*sparse.mask, first + lines.count * depth) - skipped);
    decode_floats(*sparse.values, skipped, std::ssize(values), values.data());
    depths.reserve(values.size());
    for (int64_t begin = first; begin < first + lines.count * depth; begin += depth) {
      for_each_one(*sparse.mask, begin, begin + depth, [&](int64_t position) { depths.push_back(position - begin); });
      starts.push_back(std::ssize(depths));
    }
  }

  std::vector<float> values;
  std::vector<int64_t> depths;
  std::vector<int64_t> starts{0};  ///< Per line, and then the end.
};

/// sums[i][j] += line i of the weights times line j of `block`, which is [depth, width].
void add_block(const Entries& entries, const float* block, int64_t width, float* sums,
               std::vector<const float*>& rows) {
  for (size_t i = 0; i + 1 < entries.starts.size(); ++i, sums += kLines) {
    const int64_t first = entries.starts[i];
    const int64_t count = entries.starts[i + 1] - first;
    for (int64_t k = 0; k < count; ++k) rows[k] = block + entries.depths[first + k] * width;
    add_multiples(entries.values.data() + first, rows.data(), count, width, sums);
  }
}

}  // namespace

bool multiply_sparse(const Context& context, const Product& given) {
  const bool is_exchanged = given.left.stored == nullptr;
  const Product product = is_exchanged ? exchanged(given) : given;
  const Matrix& weights = product.left;
  const Sparse* sparse = weights.stored != nullptr ? weights.stored->as<Sparse>() : nullptr;
  if (sparse == nullptr || !is_line_major(weights) || weights.line_stride != product.depth) return false;
  // A weight here costs about what six do in a dense product, which is therefore quicker for the denser ones.
  constexpr int64_t kCostRatio = 6;
  if (sparse->values->shape.count() * kCostRatio > weights.stored->shape.count()) return false;

  const int threads = threads_for(context, product.rows * product.columns * product.depth);
  constexpr int64_t kColumnsAtOnce = 16 * kLines;
  thread_local Buffer scratch;
  auto* blocks = scratch.reserve_for<float>(std::min(kColumnsAtOnce, product.columns) * product.depth);
  for (int64_t first = 0; first < product.columns; first += kColumnsAtOnce) {
    const int64_t count = std::min(kColumnsAtOnce, product.columns - first);
    const auto columns_of = [&](int64_t block) {
      return Range{first + block * kLines, std::min(kLines, count - block * kLines)};
    };
    parallel_for(threads, ceil_div(count, kLines), [&](int64_t block) {
      read_depths(product.right, columns_of(block), {0, product.depth}, blocks + block * kLines * product.depth,
                  columns_of(block).count);
    });
    parallel_for(threads, ceil_div(product.rows, kLines), [&](int64_t task) {
      const Range rows{task * kLines, std::min(kLines, product.rows - task * kLines)};
      const Entries entries(weights, rows, product.depth);
      std::vector<const float*> pointers(product.depth);
      for (int64_t block = 0; block * kLines < count; ++block) {
        float sums[kLines * kLines];
        const Tile tile{rows.first, rows.count, columns_of(block).first, columns_of(block).count};
        start_sums(product, tile, sums, kLines);
        add_block(entries, blocks + block * kLines * product.depth, tile.columns, sums, pointers);
        store_sums(product, is_exchanged, tile, sums, kLines);
      }
    });
  }
  return true;
}

}  // namespace milrun::kernels
