// The two ways in which transformers encode positions.
#include "kernels/rope.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

// rotary(x, cos, sin): with x1 and x2 the halves of x's last axis, concat(x1 * cos - x2 * sin, x2 * cos + x1 * sin).
// The last axis of `cos` and `sin` is as long as one half, or has a value for each half.
struct Rotary {
  static constexpr std::string_view name = "rotary";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"x", kFloat | kStrided}, {"cos", kFloat | kStrided}, {"sin", kFloat | kStrided}};

  /// With its last axis cut into [1 or 2, half].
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
    const auto spread = [&](Key key) { return split_in_two(call.tensor(key), half).broadcast_to(shape); };
    kernels::rope(call.context(), spread("x"), spread("cos"), spread("sin"), out[0].floats());
  }
};

// relative_shift(x, columns): row i of the result is `columns` elements of row i of x, from element rows - 1 - i.
struct RelativeShift {
  static constexpr std::string_view name = "relative_shift";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"x", kFloat}, {"columns", kInt}};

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
