// The regions of tensors in which a call that skips its padding works.
#pragma once

#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::ops {

/// A box of a tensor's elements: one range of indices along each axis.
struct Box {
  Shape begin;
  Shape end;
  bool is_empty = true;

  static Box whole(const Shape& shape) { return {Shape::filled(shape.rank(), 0), shape, shape.count() == 0}; }

  int rank() const { return end.rank(); }
  Shape shape() const;
  int64_t count() const { return is_empty ? 0 : shape().count(); }
  bool covers(const Shape& whole) const { return count() == whole.count(); }

  /// Replaces the range along one axis. An empty box stays empty.
  Box& set(int axis, int64_t first, int64_t last);
  /// Shrinks the range along one axis to what it shares with this one.
  Box& clip(int axis, int64_t first, int64_t last);
  /// Grows to the smallest box around both.
  void join(const Box& other);
  void intersect(const Box& other);

  friend bool operator==(const Box& a, const Box& b) {
    return a.is_empty || b.is_empty ? a.is_empty == b.is_empty : a.begin == b.begin && a.end == b.end;
  }
};

/// Those elements of `tensor`. The box must not be empty.
TensorRef view_of(TensorRef tensor, const Box& box);

/// What `box` of a result reads of an operand that broadcasts to it, once `trailing_axes` axes of size 1 are put after
/// the operand's own.
Box project(const Box& box, const Shape& operand, int trailing_axes = 0);

/// A box of a dense tensor of shape `source` around `box` of a view of it. The view's data counts from address zero.
Box source_of(const Box& box, const TensorRef& view, const Shape& source);

/// The smallest box around the elements of `within` that are not `value`.
Box box_without(const TensorRef& tensor, Box within, int value);

}  // namespace milrun::ops
