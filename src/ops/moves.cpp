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

void run_copies(const Call& call, Outputs out) {
  struct CpuCopier final : Copier {
    void copy(const TensorRef& from, const TensorRef& to) override { kernels::copy(context, from, to); }
    void fill(Word value, const TensorRef& to) override { fill_with(context, value, to); }

    kernels::Context context;
  } copier;
  copier.context = call.context();
  call.binding().def->copies(call, out, copier);
}

Word word_of(const Call& call, ParamName param, DType dtype) {
  if (is_float(dtype)) return std::bit_cast<Word>(static_cast<float>(call.number(param)));
  const double value = call.number(param);
  if (!(value >= INT32_MIN && value <= INT32_MAX))
    fail("'{}' is {}, which {} cannot hold", param.text, value, to_string(dtype));
  return static_cast<Word>(static_cast<int32_t>(value));
}

std::span<const int32_t> ints_of(const Call& call, ParamName param, int64_t count) {
  const Operand* operand = call.optional(param);
  if (operand == nullptr) return {};
  if (operand->count() != count) fail("'{}' has {} elements; expected {}", param.text, operand->count(), count);
  return call.ints(*operand);
}

Shape sizes_of(const Call& call, ParamName param) {
  const Shape sizes = Shape::of(call.ints(param));
  for (const int64_t size : sizes) {
    if (size < 0) fail("'{}' holds {}; expected no negative number", param.text, size);
  }
  return sizes;
}

const Shape& shape_of_rank(const Call& call, ParamName param, int lowest, int highest) {
  const Shape& shape = call.shape(param);
  if (shape.rank() >= lowest && shape.rank() <= highest) return shape;
  if (lowest == highest) fail("'{}' has shape {}; expected rank {}", param.text, shape, lowest);
  fail("'{}' has shape {}; expected a rank from {} to {}", param.text, shape, lowest, highest);
}

void check_shape(const Call& call, ParamName param, const Shape& expected) {
  const Operand* operand = call.optional(param);
  if (operand != nullptr && operand->shape != expected) {
    fail("'{}' has shape {}; expected {}", param.text, operand->shape, expected);
  }
}

int64_t positive_integer(const Call& call, ParamName param) {
  const int64_t value = call.integer(param);
  if (value < 1) fail("'{}' is {}; expected at least 1", param.text, value);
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
