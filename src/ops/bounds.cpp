#include "ops/bounds.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/attention.h"
#include "kernels/decode.h"
#include "ops/op.h"
#include "ops/state.h"

namespace milrun::ops {
namespace {

/// It reads floats as integers, which have the same order among non-negative floats and let the loop vectorize.
Bound bound_of_bits(const int32_t* bits, int64_t count, float limit) {
  int32_t least = 1;
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = std::min(least, bits[i]);
    largest = std::max(largest, bits[i] & INT32_MAX);
  }
  if (largest >= std::bit_cast<int32_t>(limit)) return Bound::kNone;
  return least > 0 ? Bound::kPositive : least == 0 ? Bound::kNonNegative : Bound::kFinite;
}

/// The axis of a dense source whose runs of `length` elements are the view's along `axis`; -1 if there is none.
int source_axis(const TensorRef& view, int axis, const Shape& source, int64_t length) {
  const Shape strides = dense_strides(source);
  const int64_t stride = view.strides[axis];
  int found = 0;
  while (found < source.rank() && (strides[found] != stride || source[found] == 1)) ++found;
  if (found == source.rank() || source[found] % length != 0) return -1;
  // A run must start at a multiple of its length, whatever the other indices are.
  int64_t start = window_start(view) % (stride * length);
  for (int other = 0; other < view.rank(); ++other) {
    if (other != axis) start += (view.shape[other] - 1) * (std::abs(view.strides[other]) % (stride * length));
    if (view.strides[other] < 0) return -1;
  }
  return start < stride ? found : -1;
}

}  // namespace

Bound keeps_sign(const Call& call, CallAnalysis& analysis) {
  const Binding& binding = call.binding();
  Bound least = Bound::kPositive;
  for (size_t i = 0; i < binding.def->params.size(); ++i) {
    const Param& param = binding.def->params[i];
    for (int slot = binding.starts[i]; slot < binding.starts[i + 1] && !param.has(kShapeOnly); ++slot) {
      const Operand& operand = call.operand(slot);
      // A weight that is not finite spoils the rows that are computed too, so there is no need to read it.
      if (operand.constant != nullptr && param.has(kWeight | kFactor)) continue;
      if (operand.is_float() || slot == 0) least = std::min(least, analysis.bound(operand));
    }
  }
  return least;
}

Bound keeps_finite(const Call& call, CallAnalysis& analysis) {
  return std::min(Bound::kFinite, keeps_sign(call, analysis));
}

Bound finite_with_epsilon(const Call& call, CallAnalysis& analysis) {
  return call.number("epsilon") > 0 ? keeps_finite(call, analysis) : Bound::kNone;
}

void for_each_row(TensorRef tensor, FunctionRef<void(const int32_t*, int64_t)> visit) {
  if (tensor.count() == 0) return;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0) tensor.shape[axis] = 1;
  }
  const bool has_rows = tensor.rank() > 0 && tensor.has_dense_rows();
  const Shape rows = tensor.shape.slice(0, tensor.rank() - (has_rows ? 1 : 0));
  Shape index = Shape::filled(rows.rank(), 0);
  do {
    visit(tensor.ints() + offset_of(index, tensor.strides), has_rows ? tensor.shape.back() : 1);
  } while (next_index(index, rows));
}

Bound measure_bound(const TensorRef& tensor, float limit) {
  if (tensor.is_dense()) return bound_of_bits(tensor.ints(), tensor.count(), limit);
  Bound least = Bound::kPositive;
  for_each_row(tensor,
               [&](const int32_t* row, int64_t count) { least = std::min(least, bound_of_bits(row, count, limit)); });
  return least;
}

Bound measure_bound(const Constant& constant, int64_t first, int64_t count) {
  constexpr int64_t kStrip = 1024;
  float strip[kStrip];
  Bound bound = Bound::kPositive;
  for (const int64_t end = first + count; first < end; first += kStrip) {
    const int64_t length = std::min(kStrip, end - first);
    kernels::decode_floats(constant, first, length, strip);
    bound = std::min(bound, measure_bound(TensorRef::dense(DType::kFp32, {length}, strip)));
  }
  return bound;
}

NormBound norm_of_view(const NormQuery& query) {
  const Vectors& vectors = query.vectors;
  const Operand& source = query.call.operand(0);
  size_t result = 0;
  while (&query.results[result] != vectors.tensor) ++result;
  const std::optional<TensorRef> view = view_of_dense(query.call, query.results, result);
  const int axis = view ? source_axis(*view, vectors.axis, source.shape, vectors.length) : -1;
  if (axis < 0) return {};
  const Box box = source_of(vectors.box, *view, source.shape);
  return {.factor = 1, .source = Vectors{.tensor = &source, .box = box, .axis = axis, .length = vectors.length}};
}

double max_magnitude(std::span<const float> values) {
  return std::accumulate(values.begin(), values.end(), 0.0,
                         [](double top, float value) { return max_or_nan(top, std::abs(value)); });
}

double euclidean_norm(std::span<const float> values) {
  const int64_t count = std::ssize(values);
  return std::sqrt(kernels::max_squared_norm(values.data(), 1, count, count));
}

}  // namespace milrun::ops
