// Bounds on values that a call has not computed, which say when a mask really removes them.
//
// A mask removes a value by multiplying it by zero, or by giving it no weight in attention. That does not remove an
// infinity or a NaN, so the value may be skipped only if it is known to be finite. A BoundRule says that.
//
// An attention mask of -10000 removes a key only if no score outweighs it, and a score is at most the norm of its query
// times the norm of its key. A NormRule bounds the norm of a key.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <span>

#include "core/function_ref.h"
#include "ops/box.h"
#include "ops/call.h"

namespace milrun::ops {

class CallAnalysis;

/// What holds for every element of a value. Each implies those before it.
enum class Bound : std::uint8_t { kNone, kFinite, kNonNegative, kPositive };

/// Bounds an op's float results, or the state that it writes. Sums and products of finite numbers count as finite.
using BoundRule = Bound (*)(const Call&, CallAnalysis&);

inline Bound unbounded(const Call& /*call*/, CallAnalysis& /*analysis*/) { return Bound::kNone; }
/// The results are as well bounded as the operands, like copies or means of them.
Bound keeps_sign(const Call& call, CallAnalysis& analysis);
/// Finite operands give finite results.
Bound keeps_finite(const Call& call, CallAnalysis& analysis);
/// The same for a norm, if its parameter `epsilon` is positive. Without one, a row of zeros gives NaN.
Bound finite_with_epsilon(const Call& call, CallAnalysis& analysis);

/// The bound that some floats have. Those of magnitude `limit` or more count as infinite.
Bound measure_bound(const TensorRef& tensor, float limit = std::numeric_limits<float>::infinity());
Bound measure_bound(const Constant& constant, int64_t first, int64_t count);

/// Visits each distinct run of neighbouring elements along the last axis, as words.
void for_each_row(TensorRef tensor, FunctionRef<void(const int32_t*, int64_t)> visit);

/// The vectors in a box of a tensor, where `axis` is split into runs of `length` elements, such as one for each head.
struct Vectors {
  const Operand* tensor = nullptr;
  Box box;
  int axis = 0;
  int64_t length = 0;

  /// The rows of a whole tensor, split into runs of that length.
  static Vectors rows_of(const Operand& tensor, int64_t length) {
    return {.tensor = &tensor, .box = Box::whole(tensor.shape), .axis = tensor.rank() - 1, .length = length};
  }
};

/// A Euclidean norm is at most `factor`, times the largest norm among `source` if there is one.
struct NormBound {
  double factor = std::numeric_limits<double>::infinity();
  std::optional<Vectors> source;
};

struct NormQuery {
  const Call& call;
  Operands results;
  CallAnalysis& analysis;
  /// Of a result, or the rows of the state that the op writes.
  const Vectors& vectors;
  /// For an op that writes a state: how much the earlier writes could have added to the norm of a row. The op answers
  /// the same for itself and them.
  double earlier_writes = 0;
};

using NormRule = NormBound (*)(const NormQuery&);

/// For an op that has `view`.
NormBound norm_of_view(const NormQuery& query);

/// The larger, or NaN if either is.
inline double max_or_nan(double a, double b) { return a > b || std::isnan(a) ? a : b; }
double max_magnitude(std::span<const float> values);
double euclidean_norm(std::span<const float> values);

}  // namespace milrun::ops
