// What the ops that move elements share.
#pragma once

#include <cstdint>

#include "ops/op.h"

namespace milrun::ops {

/// A view's `data` may be a stand-in that points at nothing, hence the integer arithmetic.
inline void* advanced(void* data, int64_t elements) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(data) + elements * sizeof(Word));
}

inline void advance(TensorRef& tensor, int64_t elements) { tensor.data = advanced(tensor.data, elements); }

/// How far `view` starts after `source`.
inline int64_t elements_between(const TensorRef& source, const TensorRef& view) {
  const auto bytes = reinterpret_cast<std::intptr_t>(view.data) - reinterpret_cast<std::intptr_t>(source.data);
  return bytes / int64_t{sizeof(Word)};
}

/// Keeps `size` positions of an axis, from `first` and `spacing` apart.
inline void narrow_axis(TensorRef& tensor, int axis, int64_t first, int64_t size, int64_t spacing = 1) {
  if (size > 0) advance(tensor, first * tensor.strides[axis]);
  tensor.shape[axis] = size;
  if (size > 1) tensor.strides[axis] *= spacing;
}

inline TensorRef narrowed(TensorRef tensor, int axis, int64_t first, int64_t size, int64_t spacing = 1) {
  narrow_axis(tensor, axis, first, size, spacing);
  return tensor;
}

inline void erase_axis(TensorRef& tensor, int axis) {
  tensor.shape.erase(axis);
  tensor.strides.erase(axis);
}

/// Axis i of the result is axis order[i] of `tensor`.
TensorRef permuted(const TensorRef& tensor, const Shape& order);

/// Makes `result` a view of the elements of `source`, which has its shape. It returns true, as a `view` must.
inline bool set_view(Operand& result, const TensorRef& source) {
  result.data = source.data;
  result.strides = source.strides;
  return true;
}

/// The elements of an optional float operand, for `run`; null if it was left out.
inline const float* floats_or_null(const Call& call, ParamName param) {
  return call.has(param) ? call.tensor(param).floats() : nullptr;
}

void fill_with(const kernels::Context& context, Word value, const TensorRef& target);

/// A scalar operand as an element of a tensor of that type.
Word word_of(const Call& call, ParamName param, DType dtype);

/// The elements of an integer operand that must have `count` of them; none if it was left out.
std::span<const int32_t> ints_of(const Call& call, ParamName param, int64_t count);

/// An operand that lists sizes, none of which may be negative.
Shape sizes_of(const Call& call, ParamName param);

/// The shape of an operand that must have a rank from `lowest` to `highest`.
const Shape& shape_of_rank(const Call& call, ParamName param, int lowest, int highest);

/// Throws unless the operand has that shape or was left out.
void check_shape(const Call& call, ParamName param, const Shape& expected);

/// An integer operand that must be at least 1.
int64_t positive_integer(const Call& call, ParamName param);

/// Element `i` of a float or an integer tensor.
inline double number_at(const TensorRef& tensor, int64_t i) {
  return tensor.is_float() ? static_cast<double>(tensor.floats()[i]) : tensor.ints()[i];
}

/// Throws unless both are floats or neither is, so that words can move from one to the other.
void check_same_kind(DType a, DType b);

/// Throws unless the shapes differ at most on that axis.
void check_along_axis(const Shape& data, const Shape& indices, int axis);

/// The shape of the slices of `data` that the coordinates along the last axis of `indices` name.
Shape shape_of_slices(const Shape& data, const Shape& indices);

/// Accepted and ignored, since every index is checked anyway.
inline constexpr Param kValidateIndices{"validate_indices", kBool | kData, false};

/// Turns the indices of a gather or a scatter into positions.
class IndexRule {
 public:
  /// Negative indices count from the end until iOS 17, which makes them an error.
  explicit IndexRule(const Call& call) : wraps_(call.opset() < 17) {}

  bool wraps() const { return wraps_; }

  int64_t operator()(int64_t index, int64_t size) const {
    const int64_t position = wraps_ && index < 0 ? index + size : index;
    if (position < 0 || position >= size) fail_out_of_range(index, size);
    return position;
  }

 private:
  [[noreturn]] void fail_out_of_range(int64_t index, int64_t size) const;

  bool wraps_;
};

}  // namespace milrun::ops
