// Copies between strided arrays, as an MLMultiArray has them, and dense tensors.
#include "core/strided_arrays.h"

#include <algorithm>
#include <cstring>

#include "core/dtype.h"
#include "core/shape.h"

namespace milrun {
namespace {

/// An array as runs of bytes that are adjacent both in it and in a dense tensor.
struct Runs {
  int64_t bytes = 0;  ///< Of each; 0 if the array is empty.
  Shape shape;
  Shape strides;  ///< In bytes.
};

Runs runs_of(const ArrayLayout& layout, const void* data, size_t size) {
  const int64_t element_bytes = Tensor::borrow(layout.dtype, {}, &layout).size_bytes();
  if (layout.shape.size() > Shape::kMaxRank) fail_input("an array has more than {} dimensions", Shape::kMaxRank);
  if (!layout.strides.empty() && layout.strides.size() != layout.shape.size()) {
    fail_input("an array of shape {} has {} strides", to_string(layout.shape), layout.strides.size());
  }
  const auto is_negative = [](int64_t value) { return value < 0; };
  if (std::ranges::any_of(layout.shape, is_negative)) fail_input("an array has a negative size");
  if (std::ranges::any_of(layout.strides, is_negative)) fail_input("an array has a negative stride");
  if (std::ranges::count(layout.shape, 0) > 0) return {};

  Runs runs{element_bytes};
  int64_t dense_bytes = element_bytes;
  int64_t extent = element_bytes;
  for (size_t axis = layout.shape.size(); axis-- > 0;) {
    const int64_t length = layout.shape[axis];
    if (length == 1) continue;
    int64_t stride = dense_bytes;
    int64_t reach = 0;
    if ((!layout.strides.empty() && __builtin_mul_overflow(layout.strides[axis], element_bytes, &stride)) ||
        __builtin_mul_overflow(dense_bytes, length, &dense_bytes) ||
        __builtin_mul_overflow(stride, length - 1, &reach) || __builtin_add_overflow(extent, reach, &extent)) {
      fail_input("an array of shape {} is too large", to_string(layout.shape));
    }
    if (runs.shape.rank() == 0 && stride == runs.bytes) {
      runs.bytes = dense_bytes;
    } else {
      runs.shape.insert(0, length);
      runs.strides.insert(0, stride);
    }
  }
  if (data == nullptr) fail_input("the buffer is null");
  if (static_cast<size_t>(extent) > size) {
    fail_input("the buffer has {} bytes, and {} {}{} needs {}", size, to_string(layout.dtype), to_string(layout.shape),
               layout.strides.empty() ? "" : " with strides " + to_string(layout.strides), extent);
  }
  return runs;
}

/// Calls `copy` with each run's offset in the array and in the tensor.
template <class Copy>
void for_each_run(const Runs& runs, const Copy& copy) {
  if (runs.bytes == 0) return;
  Shape index = Shape::filled(runs.shape.rank(), 0);
  int64_t dense_offset = 0;
  do {
    copy(offset_of(index, runs.strides), dense_offset);
    dense_offset += runs.bytes;
  } while (next_index(index, runs.shape));
}

/// Whether two runs may share bytes. Each stride must clear all that the smaller ones span.
bool overlaps_itself(const Runs& runs) {
  for (int axis = 0; axis < runs.shape.rank(); ++axis) {
    int64_t span = runs.bytes;
    for (int other = 0; other < runs.shape.rank(); ++other) {
      if (other != axis && runs.strides[other] <= runs.strides[axis])
        span += runs.strides[other] * (runs.shape[other] - 1);
    }
    if (runs.strides[axis] < span) return true;
  }
  return false;
}

}  // namespace

void check_array(const ArrayLayout& layout, const void* data, size_t size) { runs_of(layout, data, size); }

Tensor view_array(const ArrayLayout& layout, const void* data, size_t size) {
  const bool is_dense = runs_of(layout, data, size).shape.rank() == 0;
  const bool is_aligned = reinterpret_cast<std::uintptr_t>(data) % stored_bytes(layout.dtype, 1) == 0;
  return is_dense && is_aligned ? Tensor::borrow(layout.dtype, layout.shape, data) : from_array(layout, data, size);
}

Tensor from_array(const ArrayLayout& layout, const void* data, size_t size) {
  const Runs runs = runs_of(layout, data, size);
  Tensor tensor(layout.dtype, layout.shape);
  for_each_run(runs, [&](int64_t from, int64_t to) {
    std::memcpy(static_cast<char*>(tensor.data()) + to, static_cast<const char*>(data) + from, runs.bytes);
  });
  return tensor;
}

void copy_to_array(const Tensor& tensor, const ArrayLayout& layout, void* data, size_t size) {
  const Runs runs = runs_of(layout, data, size);
  if (tensor.shape() != layout.shape) {
    fail_input("the tensor has shape {}, and the buffer {}", to_string(tensor.shape()), to_string(layout.shape));
  }
  if (overlaps_itself(runs)) {
    fail_input("the strides {} make the elements of {} overlap", to_string(layout.strides), to_string(layout.shape));
  }
  const Tensor converted = tensor.to(layout.dtype);
  for_each_run(runs, [&](int64_t to, int64_t from) {
    std::memmove(static_cast<char*>(data) + to, static_cast<const char*>(converted.data()) + from, runs.bytes);
  });
}

}  // namespace milrun
