// A matmul whose operands the program declares as 8-bit. With the program's own scales, the int8 GEMM adds no error.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/prepack.h"

namespace milrun::kernels {
namespace {

/// For each row of int8 weights.
struct Int8Rows {
  std::vector<float> scales;
  std::vector<float> sums;
};

const Int8Rows& int8_rows_of(const Matmul& problem) {
  const Matrix& weights = problem.b;
  return cache_of(weights, problem.n, problem.k).get<Int8Rows>([&] {
    const Constant& scale = *weights.stored->as<Affine>()->scale;
    Int8Rows rows{std::vector<float>(problem.n), std::vector<float>(problem.n)};
    std::vector<float> row(problem.k);
    for (int64_t j = 0; j < problem.n; ++j) {
      decode_floats(scale, scale.shape.count() > 1 ? j : 0, 1, &rows.scales[j]);
      read_rows(weights, {j, 1}, {0, problem.k}, row.data(), problem.k);
      rows.sums[j] = static_cast<float>(std::reduce(row.begin(), row.end(), 0.0));
    }
    return rows;
  });
}

/// Whether all elements pass the test.
bool holds_for_each(const Constant& constant, bool test(float)) {
  std::vector<float> values(constant.shape.count());
  decode_floats(constant, 0, std::ssize(values), values.data());
  return std::ranges::all_of(values, test);
}

}  // namespace

bool suits_exact_int8(const Matmul& problem) {
  const WordKernels& int8 = micro_kernels().int8;
  const Constant* weights = problem.b.stored;
  const Affine* affine = weights != nullptr ? weights->as<Affine>() : nullptr;
  if (!problem.grid || affine == nullptr || int8.gemm == nullptr || int8.b.largest_weight < INT8_MAX ||
      !problem.may_prepack || !may_prepack(*weights, Prepack::kGemm) || weights->shape[0] != problem.n ||
      !is_row_major(problem.b))
    return false;
  const int64_t scales = affine->scale->shape.count();
  return affine->data->dtype == DType::kInt8 &&
         (scales == 1 || (scales == problem.n && affine->scale->shape[0] == scales)) &&
         holds_for_each(*affine->scale,
                        [](float scale) { return scale == 0 || (scale > 1e-20F && std::isfinite(scale)); }) &&
         (!affine->offset || holds_for_each(*affine->offset, [](float offset) { return offset == 0; }));
}

const float* int8_scales(const Matmul& problem) { return int8_rows_of(problem).scales.data(); }

float level_shift(const Grid& grid) { return INT8_MIN - grid.lowest + micro_kernels().int8.a.shift; }

void gemm_exact_int8(const Context& context, const Matmul& given, const RowSource* levels) {
  const Int8Rows& rows = int8_rows_of(given);
  const Grid grid = given.grid.value_or(Grid());
  // The levels are shifted to run from -128, and the bias makes up for that.
  const float shift = INT8_MIN - grid.lowest;
  std::vector<float> biases(given.n);
  for (int64_t j = 0; j < given.n; ++j)
    biases[j] = (given.column_bias != nullptr ? given.column_bias[j] : 0) - shift * grid.scale * rows.sums[j];
  Matmul problem = given;
  problem.column_bias = biases.data();
  if (levels != nullptr) problem.a = {.source = levels};
  gemm_int8_by_scales(
      context, problem,
      {.of_activations = grid.scale, .shift = shift, .of_weights = rows.scales.data(), .has_words = levels != nullptr});
}

}  // namespace milrun::kernels
