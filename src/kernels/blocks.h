// Which scale or table each element of a compressed constant uses.
#pragma once

#include <algorithm>

#include "core/shape.h"

namespace milrun::kernels {

/// A tensor cut into equal blocks. In row-major order it is a series of lines; a line is a series of runs, and the
/// runs of a line belong to successive blocks.
class Blocks {
 public:
  /// `counts` starts with the number of blocks along each axis of `shape`.
  Blocks(const Shape& shape, const Shape& counts) : shape_(shape), counts_(counts) {
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (counts[axis] > 1) axis_ = axis;
    }
    line_ = shape.count(axis_, shape.rank());
    run_ = shape.rank() == 0 ? 1 : line_ / std::max<int64_t>(counts[axis_], 1);
  }

  int64_t run() const { return run_; }

  /// Calls visit(position, count, block, skipped) for pieces of elements [first, first + count) that touch at most
  /// `max_blocks` successive blocks. The first of them is `block`, and `skipped` of its run lie before the piece.
  template <class Visit>
  void for_each_piece(int64_t first, int64_t count, int64_t max_blocks, const Visit& visit) const {
    for (const int64_t end = first + count; first < end;) {
      const int64_t within = axis_ == 0 ? first : first % line_;
      const int64_t skipped = within % run_;
      const int64_t size = std::min({end - first, line_ - within, max_blocks * run_ - skipped});
      visit(first, size, (axis_ == 0 ? 0 : first_block(first / line_)) + within / run_, skipped);
      first += size;
    }
  }

 private:
  int64_t first_block(int64_t line) const {
    int64_t block = 0;
    int64_t step = counts_[axis_];
    for (int axis = axis_ - 1; axis >= 0; --axis) {
      block += line % shape_[axis] * counts_[axis] / shape_[axis] * step;
      line /= shape_[axis];
      step *= counts_[axis];
    }
    return block;
  }

  const Shape& shape_;
  const Shape& counts_;
  int axis_ = 0;  ///< The last one that is cut.
  int64_t line_;
  int64_t run_;
};

}  // namespace milrun::kernels
