#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "milrun/dtype.h"

namespace milrun {

/// A dense row-major array of booleans (one byte each), whole-byte integers, fp16, fp32 or fp64.
/// Copies share their elements.
class MILRUN_API Tensor {
 public:
  /// A tensor of zeros.
  Tensor(DType dtype, std::vector<std::int64_t> shape);
  Tensor(std::vector<std::int64_t> shape, const std::vector<float>& values);
  Tensor(std::vector<std::int64_t> shape, const std::vector<std::int32_t>& values);

  /// Wraps the caller's elements, which must be aligned for their type and outlive the tensor, without a copy.
  /// A model never writes to its inputs.
  static Tensor borrow(DType dtype, std::vector<std::int64_t> shape, const void* data);

  DType dtype() const { return dtype_; }
  const std::vector<std::int64_t>& shape() const { return shape_; }
  std::int64_t size() const { return size_; }
  std::size_t size_bytes() const;
  const void* data() const { return data_.get(); }
  void* data() { return data_.get(); }

  /// The same values in another type; this tensor itself if it has that type. Conversions to a float type round.
  /// Conversions to an integer type or bool throw if they would change a value.
  Tensor to(DType dtype) const;
  std::vector<float> to_floats() const;
  std::vector<std::int32_t> to_ints() const;

 private:
  Tensor(DType dtype, std::vector<std::int64_t> shape, std::shared_ptr<void> data);

  DType dtype_;
  std::vector<std::int64_t> shape_;
  std::int64_t size_;
  std::shared_ptr<void> data_;
};

/// Named tensors, in the order they were added.
class MILRUN_API TensorMap {
 public:
  using Entry = std::pair<std::string, Tensor>;

  TensorMap() = default;
  TensorMap(std::initializer_list<Entry> entries);

  /// Adds a tensor, or replaces the one of that name.
  void set(std::string name, Tensor tensor);
  /// Null if there is no such tensor.
  const Tensor* find(std::string_view name) const;
  /// Throws if there is no such tensor.
  const Tensor& at(std::string_view name) const;

  std::size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  auto begin() const { return entries_.begin(); }
  auto end() const { return entries_.end(); }

 private:
  std::vector<Entry> entries_;
};

}  // namespace milrun
