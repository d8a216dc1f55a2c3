#include "ops/moves.h"

#include <bit>

#include "kernels/copy.h"

namespace milrun::ops {

TensorRef permuted(const TensorRef& tensor, const Shape& order) {
  TensorRef result = tensor;
  for (int axis = 0; axis < order.rank(); ++axis) {
    result.shape[axis] = tensor.shape[order[axis]];
    result.strides[axis] = tensor.strides[order[axis]];
  }
  return result;
}

void fill_with(const kernels::Context& context, Word value, const TensorRef& target) {
  kernels::copy(context, {target, Shape::filled(target.rank(), 0), &value}, target);
}

Word word_of(const Call& call, Key key, DType dtype, double fallback) {
  if (is_float(dtype)) return std::bit_cast<Word>(static_cast<float>(call.number(key, fallback)));
  const double value = call.number(key, fallback);
  if (!(value >= INT32_MIN && value <= INT32_MAX))
    fail("'{}' is {}, which {} cannot hold", key.text, value, to_string(dtype));
  return static_cast<Word>(static_cast<int32_t>(value));
}

std::span<const int32_t> ints_of(const Call& call, Key key, int64_t count) {
  const Operand* operand = call.optional(key);
  if (operand == nullptr) return {};
  if (operand->count() != count) fail("'{}' has {} elements; expected {}", key.text, operand->count(), count);
  return call.ints(*operand);
}

Shape sizes_of(const Call& call, Key key) {
  const Shape sizes = Shape::of(call.ints(key));
  for (const int64_t size : sizes) {
    if (size < 0) fail("'{}' holds {}; expected no negative number", key.text, size);
  }
  return sizes;
}

const Shape& shape_of_rank(const Call& call, Key key, int lowest, int highest) {
  const Shape& shape = call.shape(key);
  if (shape.rank() >= lowest && shape.rank() <= highest) return shape;
  if (lowest == highest) fail("'{}' has shape {}; expected rank {}", key.text, shape, lowest);
  fail("'{}' has shape {}; expected a rank from {} to {}", key.text, shape, lowest, highest);
}

void check_shape(const Call& call, Key key, const Shape& expected) {
  const Operand* operand = call.optional(key);
  if (operand != nullptr && operand->shape != expected) {
    fail("'{}' has shape {}; expected {}", key.text, operand->shape, expected);
  }
}

int64_t positive_integer(const Call& call, Key key) {
  const int64_t value = call.integer(key, 1);
  if (value < 1) fail("'{}' is {}; expected at least 1", key.text, value);
  return value;
}

void check_same_kind(DType a, DType b) {
  if (is_float(a) != is_float(b)) fail("the operands mix {} and {}; expected one type", to_string(a), to_string(b));
}

void check_along_axis(const Shape& data, const Shape& indices, int axis) {
  Shape expected = data;
  if (indices.rank() == data.rank()) expected[axis] = indices[axis];
  if (indices != expected) fail("'indices' has shape {}; it may differ from {} only on axis {}", indices, data, axis);
}

Shape shape_of_slices(const Shape& data, const Shape& indices) {
  if (indices.rank() == 0 || indices.back() > data.rank()) {
    fail("'indices' has shape {}; its last axis must hold at most {} coordinates", indices, data.rank());
  }
  return indices.slice(0, indices.rank() - 1).append(data.slice(static_cast<int>(indices.back()), data.rank()));
}

void IndexRule::fail_out_of_range(int64_t index, int64_t size) const {
  fail_input("index {} is out of range for an axis of size {}; expected {} to {}", index, size, wraps_ ? -size : 0,
             size - 1);
}

}  // namespace milrun::ops
