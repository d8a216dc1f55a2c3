#include "kernels/slices.h"

#include <algorithm>
#include <optional>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/copy.h"

namespace milrun::kernels {
namespace {

/// Additions that are worth sharing with another thread.
constexpr int64_t kSliceGrain = 16384;

/// A tensor seen as [outer axes..., length, inner].
struct Slices {
  const Word* data = nullptr;
  Shape outer;
  Shape outer_strides;
  int64_t length = 1;
  int64_t stride = 1;
  int64_t inner = 1;

  const Word* start(int64_t position) const {
    return data +
           (outer.rank() == 1 ? position * outer_strides[0] : offset_of(unflatten(position, outer), outer_strides));
  }
};

/// Nothing, unless the slices are long rows or many columns as they lie.
std::optional<Slices> in_place(const TensorRef& x, Axes axes) {
  Slices slices{x.words()};
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t size = x.shape[axis];
    const int64_t stride = x.strides[axis];
    if (size == 1) continue;
    if (axes[axis]) {
      if (slices.length == 1) slices.stride = stride;
      if (slices.outer.rank() > 0 || stride != slices.stride * slices.length) return std::nullopt;
      slices.length *= size;
    } else if (slices.length == 1) {
      if (stride != slices.inner) return std::nullopt;
      slices.inner *= size;
    } else if (slices.outer.rank() > 0 && stride == slices.outer_strides[0] * slices.outer[0]) {
      slices.outer[0] *= size;
    } else {
      slices.outer.insert(0, size);
      slices.outer_strides.insert(0, stride);
    }
  }
  if (slices.length == 1) slices.stride = slices.inner;
  if (slices.outer.rank() == 0) slices.outer = slices.outer_strides = {1};
  const bool has_rows = slices.inner == 1 && slices.stride == 1 && slices.length >= kMinSlices;
  const bool has_columns = slices.inner >= kMinSlices && slices.stride != 1;
  return has_rows || has_columns ? std::optional(slices) : std::nullopt;
}

void run_batches(int threads, const Slices& slices, SliceResult result, int cost, Word* out,
                 FunctionRef<void(const SliceBatch&)> kernel) {
  const int64_t out_length = result == SliceResult::kOneValue ? 1 : slices.length;
  if (slices.inner == 1) {
    const int64_t grain = ceil_div(kSliceGrain, cost * (slices.length + kMinSlices));
    parallel_ranges(threads, slices.outer.count(), grain, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t count = std::min(end - begin, slices.outer.back() - begin % slices.outer.back());
        kernel({begin, count, slices.length, slices.start(begin), slices.outer_strides.back(), 1,
                out + begin * out_length, 1});
        begin += count;
      }
    });
    return;
  }
  // The last strip takes slices from the one before it if it has too few.
  const int64_t strips = ceil_div(slices.inner, kMaxSlices);
  const auto edge = [&](int64_t strip) {
    return strip == strips ? slices.inner : std::min(strip * kMaxSlices, slices.inner - kMinSlices);
  };
  const int64_t grain = ceil_div(kSliceGrain, cost * slices.length * kMaxSlices);
  parallel_ranges(threads, slices.outer.count() * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t position = task / strips;
      const int64_t column = edge(task % strips);
      kernel({position * slices.inner + column, edge(task % strips + 1) - column, slices.length,
              slices.start(position) + column, 1, slices.stride, out + position * out_length * slices.inner + column,
              slices.inner});
    }
  });
}

/// The strides that put element i of slice j at i * stride + j * slice_stride.
Shape strides_for(const Shape& shape, Axes axes, int64_t stride, int64_t slice_stride) {
  Shape strides = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    int64_t& next = axes[axis] ? stride : slice_stride;
    strides[axis] = next;
    next *= shape[axis];
  }
  return strides;
}

}  // namespace

int64_t slice_size(const Shape& shape, Axes axes) {
  int64_t length = 1;
  for (int axis = 0; axis < shape.rank(); ++axis) length = axes[axis] ? checked_mul(length, shape[axis]) : length;
  return length;
}

void for_each_batch(const Context& context, const TensorRef& x, Axes axes, SliceResult result, int cost, Word* out,
                    FunctionRef<void(const SliceBatch&)> kernel) {
  if (const std::optional<Slices> slices = in_place(x, axes)) {
    run_batches(context.threads, *slices, result, cost, out, kernel);
    return;
  }
  // Long slices are copied into rows, and short ones into columns, with columns of zeros if they are too few.
  const int64_t length = slice_size(x.shape, axes);
  const int64_t count = x.count() / length;
  const bool as_rows = length >= kMinSlices;
  const int64_t room = as_rows ? count : std::max(count, kMinSlices);
  thread_local Buffer scratch;
  Word* arranged = scratch.reserve_for<Word>(2 * room * length);
  Word* results = arranged + room * length;
  if (room > count) std::fill_n(arranged, room * length, 0);
  const int64_t stride = as_rows ? 1 : room;
  TensorRef staged{x, strides_for(x.shape, axes, stride, as_rows ? length : 1), arranged};
  copy(context, x, staged);
  const Slices slices{arranged, {as_rows ? count : 1}, {length}, length, stride, stride};
  run_batches(context.threads, slices, result, cost, results, kernel);
  if (result == SliceResult::kOneValue) {
    std::copy_n(results, count, out);
  } else {
    staged.data = results;
    copy(context, staged, TensorRef::dense(x.dtype, x.shape, out));
  }
}

}  // namespace milrun::kernels
