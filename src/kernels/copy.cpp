#include "kernels/copy.h"

#include <algorithm>
#include <cstring>

#include "core/thread_pool.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cpp"
#include <hwy/foreach_target.h>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// Copies a matrix. Each array of strides has the stride between rows, then the stride along a row.
void copy_matrix(const Word* from, const int64_t* from_strides, int64_t rows, int64_t columns, Word* to,
                 const int64_t* to_strides) {
  const hn::ScalableTag<Word> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t from_stride = from_strides[1];
  const int64_t to_stride = to_strides[1];
  if (to_stride == 1 && from_stride != 1 && from_strides[0] == 1) {
    transpose_matrix(reinterpret_cast<const float*>(from), from_stride, columns, rows, reinterpret_cast<float*>(to),
                     to_strides[0]);
    return;
  }
  constexpr int64_t kLongRow = 256;
  for (int64_t i = 0; i < rows; ++i, from += from_strides[0], to += to_strides[0]) {
    if (to_stride == 1 && from_stride == 1 && columns >= kLongRow) {
      std::memcpy(to, from, columns * sizeof(Word));
    } else if (to_stride == 1 && from_stride == 1 && columns >= lanes) {
      for (int64_t j = 0; j + lanes < columns; j += lanes) {
        hn::StoreU(hn::LoadU(d, from + j), d, to + j);
        asm volatile("");  // A call of memmove, which the compiler would make of this loop, is slow to start.
      }
      hn::StoreU(hn::LoadU(d, from + columns - lanes), d, to + columns - lanes);
    } else if (to_stride == 1 && from_stride == 0 && columns >= lanes) {
      const auto value = hn::Set(d, *from);
      for (int64_t j = 0; j + lanes < columns; j += lanes) hn::StoreU(value, d, to + j);
      hn::StoreU(value, d, to + columns - lanes);
    } else {
      for (int64_t j = 0; j < columns; ++j) to[j * to_stride] = from[j * from_stride];
    }
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(copy_matrix);

struct Loops {
  Shape shape;
  Shape from;
  Shape to;

  void swap(int a, int b) {
    for (Shape* dims : {&shape, &from, &to}) std::swap((*dims)[a], (*dims)[b]);
  }
};

/// At least two loops and otherwise as few as possible, the last two being those that suit `copy_matrix`.
Loops plan_loops(const TensorRef& from, const TensorRef& to) {
  Loops loops;
  for (int axis = 0; axis < to.rank(); ++axis) {
    const int64_t size = to.shape[axis];
    if (size == 1) continue;
    if (loops.shape.rank() > 0 && loops.from.back() == from.strides[axis] * size &&
        loops.to.back() == to.strides[axis] * size) {
      loops.shape.back() *= size;
      loops.from.back() = from.strides[axis];
      loops.to.back() = to.strides[axis];
    } else {
      loops.shape.push_back(size);
      loops.from.push_back(from.strides[axis]);
      loops.to.push_back(to.strides[axis]);
    }
  }
  while (loops.shape.rank() < 2) {
    loops.shape.insert(0, 1);
    loops.from.insert(0, 0);
    loops.to.insert(0, 0);
  }
  const int last = loops.shape.rank() - 1;
  for (int axis = 0; axis < last; ++axis) {
    if (loops.to[axis] == 1 && loops.to[last] != 1) loops.swap(axis, last);
  }
  for (int axis = 0; axis < last - 1; ++axis) {
    if (loops.from[axis] == 1 && loops.from[last] != 1) loops.swap(axis, last - 1);
  }
  // A row of two or three elements costs more to start than to copy.
  constexpr int64_t kShortRow = 4;
  const bool interleaves = loops.from[last - 1] == 1 && loops.to[last] == 1 && loops.to[last - 1] == loops.shape[last];
  if (!interleaves && loops.shape[last] < kShortRow && loops.shape[last - 1] > loops.shape[last])
    loops.swap(last - 1, last);
  return loops;
}

}  // namespace

void copy_rows(const float* from, int64_t from_stride, int64_t rows, int64_t count, float* to, int64_t to_stride) {
  const int64_t from_strides[] = {from_stride, 1};
  const int64_t to_strides[] = {to_stride, 1};
  HWY_DYNAMIC_DISPATCH(copy_matrix)(reinterpret_cast<const Word*>(from), from_strides, rows, count,
                                    reinterpret_cast<Word*>(to), to_strides);
}

void copy(const Context& context, const TensorRef& from, const TensorRef& to) {
  const int64_t total = to.count();
  if (total == 0) return;
  if (total < 2 * kStreamGrain && from.is_dense() && to.is_dense()) {
    std::memcpy(to.data, from.data, total * sizeof(Word));
    return;
  }
  const Loops loops = plan_loops(from, to);
  const int outer_rank = loops.shape.rank() - 2;
  const Shape outer = loops.shape.slice(0, outer_rank);
  const int64_t rows = loops.shape[outer_rank];
  const int64_t columns = loops.shape.back();
  const int64_t* from_strides = loops.from.end() - 2;
  const int64_t* to_strides = loops.to.end() - 2;
  const auto kernel = HWY_DYNAMIC_DISPATCH(copy_matrix);
  const int64_t all_rows = outer.count() * rows;
  if (outer_rank == 0 && rows < columns && rows <= 4) {
    parallel_ranges(context.threads, columns, kStreamGrain, [&](int64_t begin, int64_t end) {
      kernel(from.words() + begin * from_strides[1], from_strides, rows, end - begin,
             to.words() + begin * to_strides[1], to_strides);
    });
    return;
  }
  const int64_t grain = round_up(ceil_div(kStreamGrain, columns), from_strides[1] == 1 ? 1 : 16);
  parallel_ranges(context.threads, all_rows, grain, [&](int64_t begin, int64_t end) {
    Shape index = unflatten(begin / rows, outer);
    for (int64_t row = begin % rows; begin < end; row = 0, next_index(index, outer)) {
      const int64_t count = std::min(rows - row, end - begin);
      kernel(from.words() + offset_of(index, loops.from) + row * from_strides[0], from_strides, count, columns,
             to.words() + offset_of(index, loops.to) + row * to_strides[0], to_strides);
      begin += count;
    }
  });
}

}  // namespace milrun::kernels
#endif
