#include "runtime/padding/part.h"

#include <algorithm>
#include <cstdlib>

#include "ops/moves.h"
#include "ops/state_window.h"

namespace milrun::runtime {
namespace {

bool holds_only(TensorRef tensor, int value) {
  // The longest axis makes the inner loop.
  const auto axis = static_cast<int>(std::ranges::max_element(tensor.shape) - tensor.shape.begin());
  const int64_t length = tensor.shape[axis];
  const int64_t step = tensor.strides[axis];
  ops::erase_axis(tensor, axis);
  Shape index = Shape::filled(tensor.rank(), 0);
  const auto is_level = [&](const auto* line, auto level) {
    int others = 0;
    for (int64_t i = 0; i < length; ++i) others |= static_cast<int>(line[i * step] != level);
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

Shape Part::shape() const {
  Shape sizes = end;
  for (int axis = 0; axis < rank(); ++axis) sizes[axis] -= begin[axis];
  return sizes;
}

Part& Part::set(int axis, int64_t first, int64_t last) {
  is_empty = is_empty || first >= last;
  begin[axis] = first;
  end[axis] = last;
  return *this;
}

Part& Part::clip(int axis, int64_t first, int64_t last) {
  return set(axis, std::max(begin[axis], first), std::min(end[axis], last));
}

void Part::join(const Part& other) {
  if (other.is_empty) return;
  if (is_empty) *this = other;
  for (int axis = 0; axis < rank(); ++axis)
    set(axis, std::min(begin[axis], other.begin[axis]), std::max(end[axis], other.end[axis]));
}

void Part::intersect(const Part& other) {
  is_empty = is_empty || other.is_empty;
  for (int axis = 0; axis < rank() && !is_empty; ++axis) clip(axis, other.begin[axis], other.end[axis]);
}

TensorRef view_of(TensorRef tensor, const Part& part) {
  ops::advance(tensor, offset_of(part.begin, tensor.strides));
  tensor.shape = part.shape();
  return tensor;
}

Part project(const Part& part, const Shape& operand, int trailing_axes) {
  Part read = Part::whole(operand);
  read.is_empty = read.is_empty || part.is_empty;
  const int skipped = part.rank() - operand.rank() - trailing_axes;
  for (int axis = 0; axis < operand.rank() && !read.is_empty; ++axis) {
    if (operand[axis] != 1) read.set(axis, part.begin[skipped + axis], part.end[skipped + axis]);
  }
  return read;
}

// The offsets of the part are those of its lowest corner plus some multiple of each stride. Written as positions in the
// source, they are sums in a mixed radix, and an axis that can carry into the next is taken whole.
Part source_of(const Part& part, const TensorRef& view, const Shape& source) {
  if (part.is_empty) return {};
  int64_t corner = ops::window_start(view);
  Shape reach = Shape::filled(source.rank(), 0);
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t stride = view.strides[axis];
    const int64_t steps = part.end[axis] - part.begin[axis] - 1;
    corner += (part.begin[axis] + (stride < 0 ? steps : 0)) * stride;
    if (steps == 0) continue;
    const Shape digits = unflatten(std::abs(stride), source);
    for (int i = 0; i < source.rank(); ++i) reach[i] += steps * digits[i];
  }
  const Shape first = unflatten(corner, source);
  Part read = Part::whole(source);
  int64_t carry = 0;
  for (int axis = source.rank() - 1; axis >= 0; --axis) {
    const int64_t last = first[axis] + reach[axis] + carry;
    carry = last < source[axis] ? 0 : last / source[axis];
    if (carry == 0) read.set(axis, first[axis], last + 1);
  }
  return read;
}

// From the faces inward, so that a tensor with nothing to cut off is hardly read.
Part part_without(const TensorRef& tensor, Part within, int value) {
  if (tensor.rank() == 0) {
    within.is_empty = within.is_empty || ops::number_at(tensor, 0) == value;
    return within;
  }
  for (int axis = 0; axis < within.rank(); ++axis) {
    const auto is_blank = [&](int64_t index) {
      return !within.is_empty && holds_only(view_of(tensor, Part(within).set(axis, index, index + 1)), value);
    };
    while (is_blank(within.end[axis] - 1)) within.set(axis, within.begin[axis], within.end[axis] - 1);
    while (is_blank(within.begin[axis])) within.set(axis, within.begin[axis] + 1, within.end[axis]);
  }
  return within;
}

}  // namespace milrun::runtime
