#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "core/checked.h"

namespace milrun {

/// In a declared shape, a dimension that is known only at run time.
inline constexpr int64_t kUnknownDim = -1;

/// One number per dimension (sizes, strides or positions), held inline.
class Shape {
 public:
  using value_type = int64_t;  // NOLINT(readability-identifier-naming): for std::back_inserter

  /// MIL's tensors stop at rank 5 and their lookup tables at 7.
  static constexpr int kMaxRank = 8;

  Shape() = default;
  Shape(std::initializer_list<int64_t> dims) { append(dims); }

  template <class Range>
  static Shape of(const Range& dims) {
    return Shape().append(dims);
  }
  static Shape filled(int rank, int64_t value);

  int rank() const { return rank_; }
  int64_t& operator[](int64_t axis) { return dims_[axis]; }
  int64_t operator[](int64_t axis) const { return dims_[axis]; }
  int64_t& back() { return dims_[rank_ - 1]; }
  int64_t back() const { return dims_[rank_ - 1]; }
  int64_t* begin() { return dims_.data(); }
  int64_t* end() { return dims_.data() + rank_; }
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + rank_; }

  void push_back(int64_t dim) {
    if (rank_ == kMaxRank) fail("a shape has more than {} dimensions", kMaxRank);
    dims_[rank_++] = dim;
  }
  template <class Range>
  Shape& append(const Range& dims) {
    for (const auto dim : dims) push_back(dim);
    return *this;
  }
  void insert(int axis, int64_t dim);
  void erase(int axis);

  /// The dimensions from `first` up to, and without, `last`.
  Shape slice(int first, int last) const { return of(std::span(begin() + first, begin() + last)); }

  /// The product of those dimensions. It throws on overflow.
  int64_t count(int first, int last) const {
    int64_t product = 1;
    for (int axis = first; axis < last; ++axis) product = checked_mul(product, dims_[axis]);
    return product;
  }
  int64_t count() const { return count(0, rank_); }

  bool is_static() const {
    return std::all_of(begin(), end(), [](int64_t dim) { return dim >= 0; });
  }
  std::vector<int64_t> to_vector() const { return {begin(), end()}; }

  friend bool operator==(const Shape& a, const Shape& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }

 private:
  std::array<int64_t, kMaxRank> dims_{};
  int rank_ = 0;
};

/// "[1, ?, 256]"
std::string to_string(std::span<const int64_t> dims);
inline std::string to_string(const Shape& shape) { return to_string(std::span(shape.begin(), shape.end())); }

/// The strides, in elements, of a row-major tensor.
Shape dense_strides(const Shape& shape);

/// The shape that both broadcast to, by NumPy's rules. It throws if there is none.
Shape broadcast(const Shape& a, const Shape& b);

/// Whether `actual` has the rank of `declared` and each of its known dimensions.
bool fits(const Shape& actual, const Shape& declared);

/// Counts a negative axis from the end. It throws if the axis is out of range.
int normalize_axis(int64_t axis, int rank);

/// Advances `index` to the next position of `shape` in row-major order. After the last one it returns false.
inline bool next_index(Shape& index, const Shape& shape) {
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    if (++index[axis] < shape[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

/// The position of row-major element `flat`.
Shape unflatten(int64_t flat, const Shape& shape);

/// The offset of a position, over the dimensions that `index` has.
inline int64_t offset_of(const Shape& index, const Shape& strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < index.rank(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

}  // namespace milrun

/// Lets messages take a shape directly.
template <>
struct fmt::formatter<milrun::Shape> : fmt::formatter<fmt::string_view> {
  fmt::format_context::iterator format(const milrun::Shape& shape, fmt::format_context& context) const;
};
