// The ops that make a larger tensor from copies of their operands.
#include <algorithm>

#include "ops/moves.h"

namespace milrun::ops {
namespace {

constexpr Param kJoined{"values", kTensor | kVariadic | kStrided};

/// The type of the first of "values", after checking that the others differ from it at most on `free_axis`.
const TensorType& common_type(const Call& call, int free_axis) {
  const Operands values = call.tensors("values");
  const TensorType& first = values[0];
  for (size_t i = 1; i < values.size(); ++i) {
    check_same_kind(first.dtype, values[i].dtype);
    bool fits = values[i].rank() == first.shape.rank();
    for (int axis = 0; fits && axis < first.shape.rank(); ++axis) {
      fits = axis == free_axis || values[i].shape[axis] == first.shape[axis];
    }
    if (!fits) fail("cannot join the shapes {} and {}", first.shape, values[i].shape);
  }
  return first;
}

// stack(values, axis)
// Example: stack(values=(f[2,3], w[2,3]), axis=-1)
struct Stack {
  static constexpr std::string_view name = "stack";
  static constexpr Param params[] = {kJoined, {"axis", kInt}};
  static constexpr Properties properties = {
      .traits = kMoves, .flops = no_flops, .regions = needs_everything, .bound = keeps_sign};

  static Types infer(const Call& call) {
    TensorType type = common_type(call, -1);
    type.shape.insert(call.axis("axis", type.shape.rank() + 1), static_cast<int64_t>(call.tensors("values").size()));
    return {type};
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    const Operands values = call.tensors("values");
    const int axis = call.axis("axis", out[0].rank());
    TensorRef target = out[0];
    erase_axis(target, axis);
    for (size_t i = 0; i < values.size(); ++i, advance(target, out[0].strides[axis])) {
      copier.copy(values[i], target);
    }
  }
};

// concat(values, axis, interleave = false). Scalars join into a vector.
// Example: concat(values=(f[2,3,4], f[2,3,4]), axis=1, interleave={true|false})
struct Concat {
  static constexpr std::string_view name = "concat";
  static constexpr Param params[] = {kJoined, {"axis", kInt}, {"interleave", kBool, false}};

  static Types infer(const Call& call) {
    const Operands values = call.tensors("values");
    if (values[0].rank() == 0) return Stack::infer(call);
    const int axis = call.axis("axis", values[0].rank());
    TensorType type = common_type(call, call.flag("interleave") ? -1 : axis);
    for (size_t i = 1; i < values.size(); ++i) type.shape[axis] = checked_add(type.shape[axis], values[i].shape[axis]);
    return {type};
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    const Operands values = call.tensors("values");
    if (values[0].rank() == 0) return Stack::copies(call, out, copier);
    const int axis = call.axis("axis", out[0].rank());
    const bool interleave = call.flag("interleave");
    TensorRef target = out[0];
    if (interleave) target.strides[axis] *= static_cast<int64_t>(values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      target.shape[axis] = values[i].shape[axis];
      copier.copy(values[i], target);
      advance(target, out[0].strides[axis] * (interleave ? 1 : target.shape[axis]));
    }
  }

  static void regions(const RegionQuery& query) {
    const Operands values = query.call.tensors("values");
    if (values[0].rank() == 0 || query.call.flag("interleave")) return;
    const int axis = query.call.axis("axis", values[0].rank());
    const Box& wanted = query.wanted();
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i].count() == 0) return;
    }
    query.compute(Box(wanted).set(axis, 0, query.result().shape[axis]));
    int64_t first = 0;
    for (size_t i = 0; i < values.size(); first += values[i++].shape[axis]) {
      const Box view = Box(wanted).set(axis, 0, values[i].shape[axis]);
      query.need(i, view, Box(view).clip(axis, wanted.begin[axis] - first, wanted.end[axis] - first));
    }
  }

  static constexpr Properties properties = {
      .traits = kMoves, .flops = no_flops, .regions = regions, .bound = keeps_sign};
};

// tile(x, reps). The definition asks for at least one repetition, but Apple's tests of index_put have 0.
// Example: tile(x=f[2,1,3], reps={[2,3,1]|[1,4,1]|[1,1,2]})
struct Tile {
  static constexpr std::string_view name = "tile";
  static constexpr Param params[] = {{"x", kTensor | kStrided}, {"reps", kInt}};
  static constexpr Properties properties = kViewProperties;

  static Types infer(const Call& call) {
    TensorType type = call.type("x");
    const Shape reps = sizes_of(call, "reps");
    if (reps.rank() != type.shape.rank()) fail("'reps' has {} elements; expected {}", reps.rank(), type.shape.rank());
    for (int axis = 0; axis < reps.rank(); ++axis) type.shape[axis] = checked_mul(type.shape[axis], reps[axis]);
    return {type};
  }

  /// Repeating axes of size 1 is a broadcast.
  static bool view(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.shape[axis] != 1 && x.shape[axis] != out[0].shape[axis]) return false;
    }
    return set_view(out[0], x.broadcast_to(out[0].shape));
  }

  /// Puts `x` in the first corner, and then repeats what is there along one axis after another.
  static void copies(const Call& call, Outputs out, Copier& copier) {
    const Operand& x = call.tensor("x");
    const TensorRef& result = out[0];
    copier.copy(x, {x, result.strides, result.data});
    for (int axis = x.rank() - 1; axis >= 0; --axis) {
      const int64_t more = result.shape[axis] / x.shape[axis] - 1;
      if (more == 0) continue;
      const int64_t block = x.shape[axis] * result.strides[axis];
      const TensorType type{x.dtype, x.shape.slice(0, axis).append(Shape{more, block})};
      copier.copy({type, result.strides.slice(0, axis).append(Shape{0, 1}), result.data},
                  {type, result.strides.slice(0, axis).append(Shape{block, 1}), advanced(result.data, block)});
    }
  }
};

// pad(x, pad, mode = "constant", constant_val = 0)
// Example: pad(x=f[2,4,5], pad=[1,2,0,3], mode={"constant", constant_val=0.5|"reflect"|"replicate"})
struct Pad {
  static constexpr std::string_view name = "pad";
  static constexpr Param params[] = {
      {"x", kTensor | kStrided}, {"pad", kInt}, {"mode", kString | kOptional}, {"constant_val", kTensor | kData, 0}};

  enum Mode : std::uint8_t { kConstant, kReflect, kReplicate };

  static int mode_of(const Call& call) { return call.choice("mode", {"constant", "reflect", "replicate"}); }

  static Types infer(const Call& call) {
    TensorType type = call.type("x");
    const auto pads = call.ints("pad");
    const int64_t first_axis = type.shape.rank() - std::ssize(pads) / 2;
    if (pads.size() % 2 != 0 || first_axis < 0) {
      fail("'pad' has {} elements; expected a pair for each of at most {} axes", pads.size(), type.shape.rank());
    }
    const int mode = mode_of(call);
    for (int64_t i = 0; i < std::ssize(pads); ++i) {
      const int64_t axis = first_axis + i / 2;
      const int64_t size = call.shape("x")[axis];
      if (pads[i] < 0) fail("'pad' holds {}; expected no negative number", pads[i]);
      if (pads[i] > 0 && (mode == kReflect ? pads[i] >= size : mode == kReplicate && size == 0)) {
        fail("cannot {} {} elements from axis {}, of size {}", call.text("mode"), pads[i], axis, size);
      }
      type.shape[axis] = checked_add(type.shape[axis], pads[i]);
    }
    return {type};
  }

  /// Puts `x` in the middle, and then grows that region along one axis after another.
  static void copies(const Call& call, Outputs out, Copier& copier) {
    const Operand& x = call.tensor("x");
    const auto pads = call.ints("pad");
    const int first_axis = x.rank() - static_cast<int>(pads.size() / 2);
    const auto before = [&](int axis) -> int64_t { return pads[2 * static_cast<size_t>(axis - first_axis)]; };
    TensorRef done = out[0];
    for (int axis = first_axis; axis < x.rank(); ++axis) narrow_axis(done, axis, before(axis), x.shape[axis]);
    const int mode = mode_of(call);
    const Word value = mode == kConstant ? word_of(call, "constant_val", x.dtype) : 0;
    if (x.count() == 0) return copier.fill(value, out[0]);
    copier.copy(x, done);
    for (int axis = x.rank() - 1; axis >= first_axis; --axis) {
      const int64_t size = x.shape[axis];
      const auto grow = [&](int64_t first, int64_t count, int64_t mirrored, int64_t edge) {
        if (count == 0) return;
        const TensorRef target = narrowed(done, axis, first, count);
        if (mode == kConstant) return copier.fill(value, target);
        copier.copy(mode == kReflect ? narrowed(done, axis, mirrored, count, -1) : narrowed(done, axis, edge, count, 0),
                    target);
      };
      grow(-before(axis), before(axis), before(axis), 0);
      grow(size, out[0].shape[axis] - size - before(axis), size - 2, size - 1);
      narrow_axis(done, axis, -before(axis), out[0].shape[axis]);
    }
  }

  static void regions(const RegionQuery& query) {
    const Shape& x = query.call.shape("x");
    if (x.count() == 0) return;
    const std::span<const int32_t> pads = query.call.ints("pad");
    Box result = query.wanted();
    Box view = result;
    Box valid = result;
    for (size_t i = 0; i < pads.size(); i += 2) {
      if (pads[i] == 0 && pads[i + 1] == 0) continue;
      const int axis = x.rank() - static_cast<int>((pads.size() - i) / 2);
      valid.set(axis, 0, x[axis]);
      if (mode_of(query.call) == kConstant) valid.clip(axis, result.begin[axis] - pads[i], result.end[axis] - pads[i]);
      view.set(axis, 0, x[axis]);
      result.set(axis, 0, query.result().shape[axis]);
    }
    query.compute(result);
    query.need("x", view, valid);
  }

  static constexpr Properties properties = {
      .traits = kMoves, .flops = no_flops, .regions = regions, .bound = keeps_finite};
};

}  // namespace

Family join_ops() { return family<Stack, Concat, Tile, Pad>(); }

}  // namespace milrun::ops
