// The two ways in which transformers encode positions.
#include <cmath>

#include "kernels/rope.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

// rotary(x, cos, sin) is RoPE. With x1 and x2 the first and second half of x's last axis, it gives
// concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin).
// The last axis of `cos` and `sin` is as long as one half, or has a value for each half.
struct Rotary {
  static constexpr std::string_view name = "rotary";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {
      {"x", kFloat | kStrided}, {"cos", kFloat | kStrided | kBoundsNorm}, {"sin", kFloat | kStrided | kBoundsNorm}};

  /// With its last axis split into [1 or 2, half].
  static TensorRef split_in_two(TensorRef tensor, int64_t half) {
    tensor.shape.back() /= half;
    tensor.strides.back() = half;
    tensor.shape.push_back(half);
    tensor.strides.push_back(1);
    return tensor;
  }

  static Types infer(const Call& call) {
    const int64_t half = call.shape("x").back() / 2;
    Shape shape = split_in_two(call.tensor("x"), half).shape;
    for (const Operand* table : {&call.tensor("cos"), &call.tensor("sin")})
      shape = broadcast(shape, split_in_two(*table, half).shape);
    shape.erase(shape.rank() - 1);
    shape.back() = 2 * half;
    return {{call.type("x").dtype, shape}};
  }

  static void run(const Call& call, Outputs out) {
    const int64_t half = call.shape("x").back() / 2;
    const Shape shape = split_in_two(out[0], half).shape;
    const auto spread = [&](ParamName param) { return split_in_two(call.tensor(param), half).broadcast_to(shape); };
    kernels::rope(call.context(), spread("x"), spread("cos"), spread("sin"), out[0].floats());
  }

  static void regions(const RegionQuery& query) {
    const Box result = Box(query.wanted()).set(query.result().rank() - 1, 0, query.result().shape.back());
    query.compute(result);
    for (const ParamName param : {ParamName("x"), ParamName("cos"), ParamName("sin")}) {
      const Shape& shape = query.call.shape(param);
      query.need(param, project(result, shape).set(shape.rank() - 1, 0, shape.back()));
    }
  }

  /// A true rotation keeps a norm, but the tables may hold anything. Each pair of elements is multiplied by the matrix
  /// [[c1, -s1], [s2, c2]], and Gershgorin's theorem bounds the eigenvalues of that matrix's Gram matrix.
  static double max_gain(const Operand& cos, const Operand& sin, int64_t length) {
    const Shape rows = cos.shape.slice(0, cos.rank() - 1);
    const int64_t second = cos.shape.back() - length / 2;
    std::vector<float> squares(length / 2);
    Shape index = Shape::filled(rows.rank(), 0);
    do {
      const float* c = cos.floats() + offset_of(index, cos.strides);
      const float* s = sin.floats() + offset_of(index, sin.strides);
      for (int64_t i = 0, j = second; i < length / 2; ++i, ++j) {
        const float diagonal = std::max(c[i] * c[i] + s[j] * s[j], s[i] * s[i] + c[j] * c[j]);
        squares[i] = std::max(squares[i], diagonal + std::abs(c[j] * s[j] - c[i] * s[i]));
      }
    } while (next_index(index, rows));
    return std::sqrt(max_magnitude(squares));
  }

  static NormBound norm(const NormQuery& query) {
    const Vectors& vectors = query.vectors;
    const Operand& x = query.call.tensor("x");
    const Operand& cos = query.call.tensor("cos");
    const Operand& sin = query.call.tensor("sin");
    if (vectors.axis != vectors.box.rank() - 1 || vectors.length != x.shape.back() || cos.data == nullptr ||
        sin.data == nullptr || cos.shape != sin.shape)
      return {};
    const auto measure = [&] { return max_gain(cos, sin, vectors.length); };
    return {.factor = query.analysis.gains.get(
                {.operand = &cos, .other = &sin, .value = static_cast<int>(vectors.length)}, measure),
            .source = Vectors{
                .tensor = &x, .box = project(vectors.box, x.shape), .axis = x.rank() - 1, .length = vectors.length}};
  }

  static constexpr Properties properties = {
      .traits = kNoTraits, .flops = flops_per_output<3>, .regions = regions, .bound = keeps_finite, .norm = norm};
};

// relative_shift(x, columns): row i of the result is `columns` elements of row i of x, from element rows - 1 - i.
struct RelativeShift {
  static constexpr std::string_view name = "relative_shift";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"x", kFloat | kData}, {"columns", kInt}};
  static constexpr Properties properties = kViewProperties;

  static Types infer(const Call& call) {
    TensorType result = call.type("x");
    result.shape.back() = call.integer("columns");
    return {result};
  }

  static bool view(const Call& call, Outputs out) {
    TensorRef x = call.tensor("x");
    x.strides[x.rank() - 2] = x.shape.back() - 1;
    advance(x, x.shape[x.rank() - 2] - 1);
    return set_view(out[0], x);
  }
};

}  // namespace

Family position_ops() { return family<Rotary, RelativeShift>(); }

}  // namespace milrun::ops
