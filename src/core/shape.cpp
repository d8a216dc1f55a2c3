#include "core/shape.h"

#include <fmt/format.h>

namespace milrun {

Shape Shape::filled(int rank, int64_t value) {
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) shape.push_back(value);
  return shape;
}

void Shape::insert(int axis, int64_t dim) {
  push_back(dim);
  std::rotate(begin() + axis, end() - 1, end());
}

void Shape::erase(int axis) {
  std::rotate(begin() + axis, begin() + axis + 1, end());
  --rank_;
}

std::string to_string(std::span<const int64_t> dims) {
  std::string text = "[";
  for (const int64_t dim : dims) {
    if (text.size() > 1) text += ", ";
    text += dim == kUnknownDim ? "?" : std::to_string(dim);
  }
  return text + "]";
}

Shape dense_strides(const Shape& shape) {
  Shape strides = shape;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride = checked_mul(stride, std::max<int64_t>(shape[axis], 1));
  }
  return strides;
}

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.rank() >= b.rank() ? a : b;
  const Shape& shorter = a.rank() >= b.rank() ? b : a;
  const int skipped = result.rank() - shorter.rank();
  for (int axis = 0; axis < shorter.rank(); ++axis) {
    int64_t& dim = result[skipped + axis];
    if (dim == 1) {
      dim = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != dim) {
      fail("the shapes {} and {} do not broadcast", a, b);
    }
  }
  return result;
}

bool fits(const Shape& actual, const Shape& declared) {
  return std::equal(actual.begin(), actual.end(), declared.begin(), declared.end(),
                    [](int64_t dim, int64_t wanted) { return wanted == kUnknownDim || dim == wanted; });
}

int normalize_axis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Shape unflatten(int64_t flat, const Shape& shape) {
  Shape index = Shape::filled(shape.rank(), 0);
  for (int axis = shape.rank() - 1; axis >= 0 && flat > 0; --axis) {
    index[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return index;
}

}  // namespace milrun

fmt::format_context::iterator fmt::formatter<milrun::Shape>::format(const milrun::Shape& shape,
                                                                    fmt::format_context& context) const {
  return fmt::format_to(context.out(), "{}", milrun::to_string(shape));
}
