#pragma once

#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::runtime {

/// A box of a tensor's elements: one range of indices along each axis.
struct Part {
  Shape begin;
  Shape end;
  bool is_empty = true;

  static Part whole(const Shape& shape) { return {Shape::filled(shape.rank(), 0), shape, shape.count() == 0}; }

  int rank() const { return end.rank(); }
  Shape shape() const;
  int64_t count() const { return is_empty ? 0 : shape().count(); }
  bool covers(const Shape& whole) const { return count() == whole.count(); }

  /// Replaces the range along one axis. An empty part stays empty.
  Part& set(int axis, int64_t first, int64_t last);
  /// Cuts the range along one axis down to what it shares with this one.
  Part& clip(int axis, int64_t first, int64_t last);
  /// Grows to the smallest box around both.
  void join(const Part& other);
  void intersect(const Part& other);

  friend bool operator==(const Part& a, const Part& b) {
    return a.is_empty || b.is_empty ? a.is_empty == b.is_empty : a.begin == b.begin && a.end == b.end;
  }
};

/// Those elements of `tensor`. The part must not be empty.
TensorRef view_of(TensorRef tensor, const Part& part);

/// What `part` of a result reads of an operand that broadcasts to it, once `trailing_axes` axes of size 1 are put after
/// the operand's own.
Part project(const Part& part, const Shape& operand, int trailing_axes = 0);

/// A box of a dense tensor of shape `source` around `part` of a view of it. The view's data counts from address zero.
Part source_of(const Part& part, const TensorRef& view, const Shape& source);

/// The smallest box around the elements of `within` that are not `value`.
Part part_without(const TensorRef& tensor, Part within, int value);

}  // namespace milrun::runtime
