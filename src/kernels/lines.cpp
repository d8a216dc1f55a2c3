#include "kernels/lines.h"

#include <algorithm>
#include <optional>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/copy.h"

namespace milrun::kernels {
namespace {

/// Additions that are worth sharing with another thread.
constexpr int64_t kWorkGrain = 16384;

/// A tensor seen as [outer axes..., length, inner].
struct Lines {
  const Word* data = nullptr;
  Shape outer;
  Shape outer_strides;
  int64_t length = 1;
  int64_t step = 1;
  int64_t inner = 1;

  const Word* start(int64_t position) const {
    return data +
           (outer.rank() == 1 ? position * outer_strides[0] : offset_of(unflatten(position, outer), outer_strides));
  }
};

/// Nothing, unless the lines are long rows or many columns as they lie.
std::optional<Lines> in_place(const TensorRef& x, Axes axes) {
  Lines lines{x.words()};
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const int64_t size = x.shape[axis];
    const int64_t stride = x.strides[axis];
    if (size == 1) continue;
    if (axes[axis]) {
      if (lines.length == 1) lines.step = stride;
      if (lines.outer.rank() > 0 || stride != lines.step * lines.length) return std::nullopt;
      lines.length *= size;
    } else if (lines.length == 1) {
      if (stride != lines.inner) return std::nullopt;
      lines.inner *= size;
    } else if (lines.outer.rank() > 0 && stride == lines.outer_strides[0] * lines.outer[0]) {
      lines.outer[0] *= size;
    } else {
      lines.outer.insert(0, size);
      lines.outer_strides.insert(0, stride);
    }
  }
  if (lines.length == 1) lines.step = lines.inner;
  if (lines.outer.rank() == 0) lines.outer = lines.outer_strides = {1};
  const bool has_rows = lines.inner == 1 && lines.step == 1 && lines.length >= kMinLines;
  const bool has_columns = lines.inner >= kMinLines && lines.step != 1;
  return has_rows || has_columns ? std::optional(lines) : std::nullopt;
}

void run_batches(int threads, const Lines& lines, LineResult result, int cost, Word* out,
                 FunctionRef<void(const LineBatch&)> kernel) {
  const int64_t out_length = result == LineResult::kOneValue ? 1 : lines.length;
  if (lines.inner == 1) {
    const int64_t grain = ceil_div(kWorkGrain, cost * (lines.length + kMinLines));
    parallel_ranges(threads, lines.outer.count(), grain, [&](int64_t begin, int64_t end) {
      while (begin < end) {
        const int64_t count = std::min(end - begin, lines.outer.back() - begin % lines.outer.back());
        kernel({begin, count, lines.length, lines.start(begin), lines.outer_strides.back(), 1, out + begin * out_length,
                1});
        begin += count;
      }
    });
    return;
  }
  // The last strip takes lines from the one before it if it has too few.
  const int64_t strips = ceil_div(lines.inner, kMaxLines);
  const auto edge = [&](int64_t strip) {
    return strip == strips ? lines.inner : std::min(strip * kMaxLines, lines.inner - kMinLines);
  };
  const int64_t grain = ceil_div(kWorkGrain, cost * lines.length * kMaxLines);
  parallel_ranges(threads, lines.outer.count() * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t position = task / strips;
      const int64_t column = edge(task % strips);
      kernel({position * lines.inner + column, edge(task % strips + 1) - column, lines.length,
              lines.start(position) + column, 1, lines.step, out + position * out_length * lines.inner + column,
              lines.inner});
    }
  });
}

/// The strides that put element i of line j at i * step + j * line_step.
Shape strides_for(const Shape& shape, Axes axes, int64_t step, int64_t line_step) {
  Shape strides = shape;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    int64_t& next = axes[axis] ? step : line_step;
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

void for_each_batch(const Context& context, const TensorRef& x, Axes axes, LineResult result, int cost, Word* out,
                    FunctionRef<void(const LineBatch&)> kernel) {
  if (const std::optional<Lines> lines = in_place(x, axes)) {
    run_batches(context.threads, *lines, result, cost, out, kernel);
    return;
  }
  // Long lines are copied into rows, and short ones into columns, with columns of zeros if they are too few.
  const int64_t length = slice_size(x.shape, axes);
  const int64_t count = x.count() / length;
  const bool as_rows = length >= kMinLines;
  const int64_t padded = as_rows ? count : std::max(count, kMinLines);
  thread_local Buffer scratch;
  Word* arranged = scratch.reserve_for<Word>(2 * padded * length);
  Word* results = arranged + padded * length;
  if (padded > count) std::fill_n(arranged, padded * length, 0);
  const int64_t step = as_rows ? 1 : padded;
  TensorRef staged{x, strides_for(x.shape, axes, step, as_rows ? length : 1), arranged};
  copy(context, x, staged);
  const Lines lines{arranged, {as_rows ? count : 1}, {length}, length, step, step};
  run_batches(context.threads, lines, result, cost, results, kernel);
  if (result == LineResult::kOneValue) {
    std::copy_n(results, count, out);
  } else {
    staged.data = results;
    copy(context, staged, TensorRef::dense(x.dtype, x.shape, out));
  }
}

}  // namespace milrun::kernels
