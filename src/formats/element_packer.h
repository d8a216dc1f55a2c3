// Packs the elements of a literal into the bytes of a constant.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "core/constant.h"

namespace milrun::formats {

/// Collects the elements of a literal in their stored form. It grows with the elements that are really there, so a
/// huge declared shape costs nothing.
class ElementPacker {
 public:
  explicit ElementPacker(DType dtype) : dtype_(dtype), bits_(bits_of(dtype)) {}

  DType dtype() const { return dtype_; }

  /// Rounds to the nearest value of a float type.
  void add_float(double value);
  /// For an integer type or bool. It throws if the type cannot hold the value.
  void add_integer(int64_t value);
  void add_unsigned(std::uint64_t value);
  void add_string(std::string value);

  /// It throws unless the shape has as many elements as were added.
  ConstantPtr finish(const Shape& shape) &&;

 private:
  void add_bits(std::uint64_t bits);

  DType dtype_;
  int bits_;
  int64_t count_ = 0;
  std::vector<std::byte> bytes_;
  std::vector<std::string> strings_;
};

}  // namespace milrun::formats
