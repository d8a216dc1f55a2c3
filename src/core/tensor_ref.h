#pragma once

#include <cstdint>

#include "core/dtype.h"
#include "core/shape.h"

namespace milrun {

struct TensorType {
  DType dtype = DType::kFp32;
  Shape shape;

  friend bool operator==(const TensorType&, const TensorType&) = default;
};

/// Every value of a running program is four bytes wide, whatever its declared type: a float for the float types, and
/// an int32 for the integer types and bool (0 or 1). So code that only moves elements is written once, for this type.
using Word = std::uint32_t;

/// Elements that something else owns. `dtype` is the declared type; the elements are words.
struct TensorRef : TensorType {
  Shape strides;  ///< In elements.
  void* data = nullptr;

  static TensorRef dense(DType dtype, const Shape& shape, const void* data) {
    return {{dtype, shape}, dense_strides(shape), const_cast<void*>(data)};
  }

  int rank() const { return shape.rank(); }
  int64_t count() const { return shape.count(); }
  bool is_float() const { return milrun::is_float(dtype); }
  float* floats() const { return static_cast<float*>(data); }
  int32_t* ints() const { return static_cast<int32_t*>(data); }
  Word* words() const { return static_cast<Word*>(data); }

  bool is_dense() const {
    int64_t stride = 1;
    for (int axis = rank() - 1; axis >= 0; --axis) {
      if (shape[axis] != 1 && strides[axis] != stride) return false;
      stride *= shape[axis];
    }
    return true;
  }

  /// Whether neighbours along the last axis are neighbours in memory.
  bool has_dense_rows() const { return rank() == 0 || shape.back() == 1 || strides.back() == 1; }

  /// The same elements seen in a shape that this one broadcasts to.
  TensorRef broadcast_to(const Shape& target) const {
    TensorRef result{{dtype, target}, Shape::filled(target.rank(), 0), data};
    const int skipped = target.rank() - rank();
    for (int axis = 0; axis < rank(); ++axis) {
      if (shape[axis] != 1) result.strides[skipped + axis] = strides[axis];
    }
    return result;
  }
};

}  // namespace milrun
