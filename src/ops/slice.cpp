// The ops that take or replace a regular part of a tensor.
#include "ops/slice.h"

#include <algorithm>

#include "ops/moves.h"

namespace milrun::ops {

TensorRef slice_of(const Call& call, TensorRef x) {
  const int rank = x.rank();
  const auto begins = ints_of(call, "begin", rank);
  const auto ends = ints_of(call, "end", rank);
  const auto strides = ints_of(call, "stride", rank);
  const auto begin_mask = ints_of(call, "begin_mask", rank);
  const auto end_mask = ints_of(call, "end_mask", rank);
  const auto squeeze_mask = ints_of(call, "squeeze_mask", rank);
  for (int axis = rank - 1; axis >= 0; --axis) {
    const int64_t size = x.shape[axis];
    const auto is_set = [&](std::span<const int32_t> mask) { return !mask.empty() && mask[axis] != 0; };
    if (is_set(squeeze_mask)) {
      const int64_t index = is_set(begin_mask) ? 0 : begins[axis];
      if (index < -size || index >= size)
        fail_input("index {} is out of range for axis {}, of size {}", index, axis, size);
      narrow_axis(x, axis, index < 0 ? index + size : index, 1);
      erase_axis(x, axis);
      continue;
    }
    const int64_t stride = strides.empty() ? 1 : strides[axis];
    if (stride == 0) fail("the stride of axis {} is 0", axis);
    const int64_t start = stride > 0 ? 0 : size - 1;
    const int64_t stop = stride > 0 ? size : -1;
    const auto bound = [&](int64_t index) {
      return std::clamp(index < 0 ? index + size : index, std::min(start, stop), std::max(start, stop));
    };
    const int64_t begin = is_set(begin_mask) ? start : bound(begins[axis]);
    const int64_t end = is_set(end_mask) ? stop : bound(ends[axis]);
    const int64_t distance = std::max<int64_t>(stride > 0 ? end - begin : begin - end, 0);
    narrow_axis(x, axis, begin, stride == 1 ? distance : ceil_div(distance, std::abs(stride)), stride);
  }
  return x;
}

TensorRef update_target(const Call& call, const TensorRef& whole) {
  const TensorRef part = slice_of(call, whole);
  const Shape& update = call.shape("update");
  if (part.shape != update) {
    fail_input("the update has shape {}, and the slice of {} has shape {}", update, whole.shape, part.shape);
  }
  return part;
}

namespace {

constexpr Param kSliced{"x", kTensor | kStrided};

/// `Rule::source` gives the part of `x` that is the result.
template <class Rule>
struct Slicing {
  static constexpr Properties properties = kViewProperties;

  static Types infer(const Call& call) { return {Rule::source(call, call.tensor("x"))}; }
  static bool view(const Call& call, Outputs out) { return set_view(out[0], Rule::source(call, call.tensor("x"))); }
};

// slice_by_index(x, begin, end, stride = 1, begin_mask = false, end_mask = false, squeeze_mask = false)
// Example: slice_by_index(x=f[4,5], begin=i[2], end=[3,4])
struct SliceByIndex : Slicing<SliceByIndex> {
  static constexpr std::string_view name = "slice_by_index";
  static constexpr auto params = with_slice_params<0>(kSliced);

  static TensorRef source(const Call& call, const TensorRef& x) { return slice_of(call, x); }
};

// slice_by_size(x, begin, size)
// Example: slice_by_size(x=f[4,5,6], begin={[1,0,2]|i[3]}, size=[2,-1,3])
struct SliceBySize : Slicing<SliceBySize> {
  static constexpr std::string_view name = "slice_by_size";
  static constexpr Param params[] = {kSliced, {"begin", kInt}, {"size", kInt}};

  static TensorRef source(const Call& call, TensorRef x) {
    const auto begins = ints_of(call, "begin", x.rank());
    const auto sizes = ints_of(call, "size", x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      const int64_t limit = x.shape[axis];
      const int64_t begin = begins[axis] < 0 ? begins[axis] + limit : begins[axis];
      const int64_t size = sizes[axis] == -1 ? limit - begin : sizes[axis];
      if (begin < 0 || size < 0 || begin + size > limit) {
        fail_input("{} elements from index {} are out of range for axis {}, of size {}", sizes[axis], begins[axis],
                   axis, limit);
      }
      narrow_axis(x, axis, begin, size);
    }
    return x;
  }
};

// sliding_windows(x, axis, size, stride = 1)
// Example: sliding_windows(x=f[2,9,3], axis=1, size=4, stride=2)
struct SlidingWindows : Slicing<SlidingWindows> {
  static constexpr std::string_view name = "sliding_windows";
  static constexpr Param params[] = {kSliced, {"axis", kInt}, {"size", kInt}, {"stride", kInt, 1}};

  static TensorRef source(const Call& call, TensorRef x) {
    const int axis = call.axis("axis", x.rank());
    const int64_t size = call.integer("size");
    const int64_t stride = call.integer("stride");
    if (size < 1 || size > x.shape[axis] || stride < 1) {
      fail("windows of size {} and stride {} do not fit an axis of size {}", size, stride, x.shape[axis]);
    }
    x.shape.insert(axis + 1, size);
    x.strides.insert(axis + 1, x.strides[axis]);
    narrow_axis(x, axis, 0, (x.shape[axis] - size) / stride + 1, stride);
    return x;
  }
};

// crop(x, crop_height, crop_width)
// Example: crop(x=f[1,3,6,7], crop_height=[1,2], crop_width=[0,3])
struct Crop : Slicing<Crop> {
  static constexpr std::string_view name = "crop";
  static constexpr Param params[] = {kSliced, {"crop_height", kInt}, {"crop_width", kInt}};

  static TensorRef source(const Call& call, TensorRef x) {
    int axis = shape_of_rank(call, "x", 2, Shape::kMaxRank).rank() - 2;
    for (const ParamName param : {ParamName("crop_height"), ParamName("crop_width")}) {
      const auto margins = ints_of(call, param, 2);
      const int64_t size = x.shape[axis] - margins[0] - margins[1];
      if (margins[0] < 0 || margins[1] < 0 || size < 0) {
        fail("'{}' is [{}, {}], which does not fit a size of {}", param.text, margins[0], margins[1], x.shape[axis]);
      }
      narrow_axis(x, axis++, margins[0], size);
    }
    return x;
  }
};

// split(x, axis, num_splits = none, split_sizes = equal)
// Example: first, second = split(x=f[2,6,3], axis=1, {num_splits=2|split_sizes=[1,5]})
struct Split {
  static constexpr std::string_view name = "split";
  static constexpr Param params[] = {
      kSliced, {"axis", kInt}, {"num_splits", kInt | kOptional}, {"split_sizes", kInt | kOptional}};
  static constexpr Properties properties = kViewProperties;

  /// The number of results comes from the file before it can be compared with the number declared.
  static constexpr int64_t kMaxResults = 1 << 20;

  static Types infer(const Call& call) {
    const TensorType& x = call.type("x");
    const int axis = call.axis("axis", x.shape.rank());
    const auto sizes = call.ints("split_sizes");
    const int64_t count = call.has("num_splits") ? call.integer("num_splits") : std::ssize(sizes);
    if (count < 1 || count > kMaxResults || (!sizes.empty() && count != std::ssize(sizes))) {
      fail("'num_splits' is {} and 'split_sizes' has {} elements; they do not give a number of parts", count,
           sizes.size());
    }
    Types types(count, x);
    int64_t total = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t size = sizes.empty() ? x.shape[axis] / count : sizes[i];
      if (size < 0) fail("'split_sizes' holds {}; expected no negative number", size);
      types[i].shape[axis] = size;
      total += size;
    }
    if (total != x.shape[axis]) fail("{} parts cover {} positions of an axis of size {}", count, total, x.shape[axis]);
    return types;
  }

  static bool view(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int axis = call.axis("axis", x.rank());
    int64_t first = 0;
    for (size_t i = 0; i < out.size(); first += out[i++].shape[axis]) {
      set_view(out[i], narrowed(x, axis, first, out[i].shape[axis]));
    }
    return true;
  }
};

// slice_update(x, update, begin, end, stride = 1, begin_mask = false, end_mask = false, squeeze_mask = false)
// Example: slice_update(x=f[4,5], update=f[2,3], begin=[1,0], end=[3,5], stride=[1,2])
struct SliceUpdate {
  static constexpr std::string_view name = "slice_update";
  static constexpr int since = 18;
  static constexpr auto params = with_slice_params<kData>(kSliced, Param{"update", kTensor | kStrided});
  static constexpr Properties properties = {
      .traits = kMoves | kUpdatesInPlace, .flops = no_flops, .regions = needs_everything, .bound = keeps_finite};

  static Types infer(const Call& call) {
    const Operand& x = call.tensor("x");
    check_same_kind(x.dtype, call.type("update").dtype);
    // Bounds that move from call to call are checked in `run`, so that they do not make the shapes after it dynamic.
    if (call.tensor("begin").constant != nullptr && call.tensor("end").constant != nullptr) update_target(call, x);
    return {x};
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    const TensorRef part = update_target(call, out[0]);
    if (call.tensor("x").data != out[0].data) copier.copy(call.tensor("x"), out[0]);
    copier.copy(call.tensor("update"), part);
  }
};

}  // namespace

Family slice_ops() { return family<SliceByIndex, SliceBySize, SlidingWindows, Crop, Split, SliceUpdate>(); }

}  // namespace milrun::ops
