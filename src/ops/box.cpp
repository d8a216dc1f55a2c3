#include "ops/box.h"

#include <algorithm>
#include <cstdlib>

#include "ops/moves.h"
#include "ops/state.h"

namespace milrun::ops {
namespace {

bool holds_only(TensorRef tensor, int value) {
  // The longest axis makes the inner loop.
  const auto axis = static_cast<int>(std::ranges::max_element(tensor.shape) - tensor.shape.begin());
  const int64_t length = tensor.shape[axis];
  const int64_t stride = tensor.strides[axis];
  erase_axis(tensor, axis);
  Shape index = Shape::filled(tensor.rank(), 0);
  const auto is_level = [&](const auto* run, auto level) {
    int others = 0;
    for (int64_t i = 0; i < length; ++i) others |= static_cast<int>(run[i * stride] != level);
    return others == 0;
  };
  do {
    const int64_t first = offset_of(index, tensor.strides);
    if (tensor.is_float() ? !is_level(tensor.floats() + first, static_cast<float>(value))
                          : !is_level(tensor.ints() + first, value)) {
      return false;
    }
  } while (next_index(index, tensor.shape));
  return true;
}

}  // namespace

Shape Box::shape() const {
  Shape sizes = end;
  for (int axis = 0; axis < rank(); ++axis) sizes[axis] -= begin[axis];
  return sizes;
}

Box& Box::set(int axis, int64_t first, int64_t last) {
  is_empty = is_empty || first >= last;
  begin[axis] = first;
  end[axis] = last;
  return *this;
}

Box& Box::clip(int axis, int64_t first, int64_t last) {
  return set(axis, std::max(begin[axis], first), std::min(end[axis], last));
}

void Box::join(const Box& other) {
  if (other.is_empty) return;
  if (is_empty) *this = other;
  for (int axis = 0; axis < rank(); ++axis)
    set(axis, std::min(begin[axis], other.begin[axis]), std::max(end[axis], other.end[axis]));
}

void Box::intersect(const Box& other) {
  is_empty = is_empty || other.is_empty;
  for (int axis = 0; axis < rank() && !is_empty; ++axis) clip(axis, other.begin[axis], other.end[axis]);
}

TensorRef view_of(TensorRef tensor, const Box& box) {
  advance(tensor, offset_of(box.begin, tensor.strides));
  tensor.shape = box.shape();
  return tensor;
}

Box project(const Box& box, const Shape& operand, int trailing_axes) {
  Box read = Box::whole(operand);
  read.is_empty = read.is_empty || box.is_empty;
  const int skipped = box.rank() - operand.rank() - trailing_axes;
  for (int axis = 0; axis < operand.rank() && !read.is_empty; ++axis) {
    if (operand[axis] != 1) read.set(axis, box.begin[skipped + axis], box.end[skipped + axis]);
  }
  return read;
}

// An element of the box lies at its lowest corner plus some multiple of each of the view's strides. Write the corner
// and each stride as an index into the source, and add them digit by digit as far as the box reaches. That gives the
// range on each source axis. Where a sum carries into the next axis, the index wraps around, so that axis is taken
// whole.
Box source_of(const Box& box, const TensorRef& view, const Shape& source) {
  if (box.is_empty) return {};
  int64_t corner = window_start(view);
  Shape reach = Shape::filled(source.rank(), 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = view.strides[axis];
    const int64_t span = box.end[axis] - box.begin[axis] - 1;
    corner += (box.begin[axis] + (stride < 0 ? span : 0)) * stride;
    if (span == 0) continue;
    const Shape digits = unflatten(std::abs(stride), source);
    for (int i = 0; i < source.rank(); ++i) reach[i] += span * digits[i];
  }
  const Shape first = unflatten(corner, source);
  Box read = Box::whole(source);
  int64_t carry = 0;
  for (int axis = source.rank() - 1; axis >= 0; --axis) {
    const int64_t last = first[axis] + reach[axis] + carry;
    carry = last < source[axis] ? 0 : last / source[axis];
    if (carry == 0) read.set(axis, first[axis], last + 1);
  }
  return read;
}

// It peels slices off the faces, so a tensor with nothing to peel is hardly read.
Box box_without(const TensorRef& tensor, Box within, int value) {
  if (tensor.rank() == 0) {
    within.is_empty = within.is_empty || number_at(tensor, 0) == value;
    return within;
  }
  for (int axis = 0; axis < within.rank(); ++axis) {
    const auto is_blank = [&](int64_t index) {
      return !within.is_empty && holds_only(view_of(tensor, Box(within).set(axis, index, index + 1)), value);
    };
    while (is_blank(within.end[axis] - 1)) within.set(axis, within.begin[axis], within.end[axis] - 1);
    while (is_blank(within.begin[axis])) within.set(axis, within.begin[axis] + 1, within.end[axis]);
  }
  return within;
}

}  // namespace milrun::ops
