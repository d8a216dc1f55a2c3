// The ops that give the same elements another shape or order of axes. They copy only if strides cannot say it.
#include <algorithm>

#include "kernels/copy.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

/// Finds strides that walk the elements of `x` in row-major order as `shape`, which has as many.
bool find_strides(const TensorRef& x, const Shape& shape, Shape& strides) {
  strides = dense_strides(shape);
  if (x.is_dense() || x.count() == 0) return true;
  // Both shapes are consumed from the back. `left` positions, `stride` apart, remain of the axes taken from `x`.
  int source = x.rank();
  int64_t left = 1;
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    while (left % shape[axis] != 0) {
      if (x.shape[--source] == 1) continue;
      if (left == 1) stride = x.strides[source];
      if (x.strides[source] != stride * left) return false;
      left *= x.shape[source];
    }
    strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return true;
}

/// `Rule::shape` gives the shape of the result.
template <class Rule>
struct Reshaping {
  static constexpr Properties properties = kViewProperties;

  static Types infer(const Call& call) {
    const TensorType& x = call.type("x");
    const Shape shape = Rule::shape(call, x.shape);
    if (shape.count() != x.shape.count()) fail("cannot reshape {} to {}", x.shape, shape);
    return {{x.dtype, shape}};
  }

  static bool view(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    Shape strides;
    return find_strides(x, out[0].shape, strides) && set_view(out[0], {out[0], strides, x.data});
  }

  static void copies(const Call& call, Outputs out, Copier& copier) {
    const Operand& x = call.tensor("x");
    copier.copy(x, TensorRef::dense(x.dtype, x.shape, out[0].data));
  }
};

constexpr Param kReshaped{"x", kTensor | kStrided};

// identity(x)
struct Identity {
  static constexpr std::string_view name = "identity";
  static constexpr Param params[] = {{"x", kTensor | kList | kStrided}};
  static constexpr Properties properties = kViewProperties;

  static Types infer(const Call& call) { return {call.type("x")}; }

  static bool view(const Call& call, Outputs out) {
    return !call.tensor("x").list && set_view(out[0], call.tensor("x"));
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    out[0].list = x.list;
    if (!x.list) kernels::copy(call.context(), x, out[0]);
  }
};

// reshape(x, shape)
// Example: reshape(x=f[2,3,4], shape={[6,-1]|[0,4,3]})
struct Reshape : Reshaping<Reshape> {
  static constexpr std::string_view name = "reshape";
  static constexpr Param params[] = {kReshaped, {"shape", kInt}};

  /// A 0 repeats the size that `x` has there, counting axes from the end. A -1 takes what is left.
  static Shape shape(const Call& call, const Shape& x) {
    Shape shape = Shape::of(call.ints("shape"));
    // Shapes worked out at run time spell an empty axis as 0.
    if (x.count() == 0 && shape.is_static() && shape.count() == 0) return shape;
    int free_axis = -1;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (shape[axis] == 0) {
        if (call.opset() < 17 && shape.rank() != x.rank()) {
          fail("'shape' holds a 0 and has {} elements; before iOS 17 it must then have {}", shape.rank(), x.rank());
        }
        const int source = axis + x.rank() - shape.rank();
        shape[axis] = source >= 0 ? x[source] : 1;
      } else if (shape[axis] < 0) {
        if (shape[axis] != -1 || free_axis >= 0) fail("'shape' may hold one -1, and no other negative number");
        free_axis = axis;
      }
    }
    if (free_axis >= 0) {
      const int64_t others = -shape.count();
      if (others == 0 || x.count() % others != 0) fail("cannot reshape {} to {}", x, shape);
      shape[free_axis] = x.count() / others;
    }
    return shape;
  }
};

// reshape_like(x, ref_tensors, begins, ends, end_masks)
// Example: reshape_like(x=f[2,3,4], ref_tensors=(f[6,7], f[5,4]), begins=(0, 1), ends=(1, 0), end_masks=(false, true))
struct ReshapeLike : Reshaping<ReshapeLike> {
  static constexpr std::string_view name = "reshape_like";
  static constexpr int since = 16;
  static constexpr Param params[] = {kReshaped,
                                     {"ref_tensors", kTensor | kVariadic | kShapeOnly},
                                     {"begins", kInt | kVariadic},
                                     {"ends", kInt | kVariadic},
                                     {"end_masks", kBool | kVariadic}};

  static int64_t element(const Call& call, ParamName param, size_t i) {
    const Operands scalars = call.tensors(param);
    const size_t count = call.tensors("ref_tensors").size();
    if (scalars.size() != count || scalars[i].count() != 1) fail("'{}' must be {} scalars", param.text, count);
    return call.ints(scalars[i]).front();
  }

  static Shape shape(const Call& call, const Shape& /*x*/) {
    const Operands references = call.tensors("ref_tensors");
    Shape shape;
    for (size_t i = 0; i < references.size(); ++i) {
      const int rank = references[i].rank();
      const auto bound = [&](ParamName param) {
        const int64_t axis = element(call, param, i);
        return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
      };
      const int begin = bound("begins");
      const int end = element(call, "end_masks", i) != 0 ? rank : bound("ends");
      shape.append(references[i].shape.slice(begin, std::max(begin, end)));
    }
    return shape;
  }
};

/// One bit for each axis that the operand "axes" names.
unsigned axis_bits(const Call& call, int rank) {
  if (rank > Shape::kMaxRank) fail("a shape has more than {} dimensions", Shape::kMaxRank);
  if (!call.has("axes")) return ~0U;
  unsigned bits = 0;
  for (const int32_t axis : call.ints("axes")) {
    const unsigned bit = 1U << normalize_axis(axis, rank);
    if ((bits & bit) != 0) fail("'axes' names axis {} twice", axis);
    bits |= bit;
  }
  return bits;
}

// expand_dims(x, axes)
// Example: expand_dims(x=f[2,3], axes=[0,-1])
struct ExpandDims : Reshaping<ExpandDims> {
  static constexpr std::string_view name = "expand_dims";
  static constexpr Param params[] = {kReshaped, {"axes", kInt}};

  static Shape shape(const Call& call, const Shape& x) {
    const auto rank = static_cast<int>(x.rank() + std::min<int64_t>(call.shape("axes").count(), Shape::kMaxRank + 1));
    const unsigned added = axis_bits(call, rank);
    Shape shape = x;
    for (int axis = 0; axis < rank; ++axis) {
      if ((added >> axis & 1U) != 0) shape.insert(axis, 1);
    }
    return shape;
  }
};

// squeeze(x, axes = all). It keeps the named axes whose size is not 1.
// Example: squeeze(x=f[1,3,1], axes=[0,2])
struct Squeeze : Reshaping<Squeeze> {
  static constexpr std::string_view name = "squeeze";
  static constexpr Param params[] = {kReshaped, {"axes", kInt | kOptional}};

  static Shape shape(const Call& call, const Shape& x) {
    const unsigned named = axis_bits(call, x.rank());
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x[axis] != 1 || (named >> axis & 1U) == 0) shape.push_back(x[axis]);
    }
    return shape;
  }
};

// flatten2d(x, axis = 1)
// Example: flatten2d(x=f[2,3,4], axis=2)
struct Flatten2d : Reshaping<Flatten2d> {
  static constexpr std::string_view name = "flatten2d";
  static constexpr Param params[] = {kReshaped, {"axis", kInt, 1}};

  static Shape shape(const Call& call, const Shape& x) {
    const int axis = call.integer("axis") == x.rank() ? x.rank() : call.axis("axis", x.rank());
    return {x.count(0, axis), x.count(axis, x.rank())};
  }
};

// transpose(x, perm)
// Example: transpose(x=f[2,3,4,5], perm={[0,2,1,3]|[3,0,-2,1]})
struct Transpose {
  static constexpr std::string_view name = "transpose";
  static constexpr Param params[] = {kReshaped, {"perm", kInt}};
  static constexpr Properties properties = kViewProperties;

  static TensorRef source(const Call& call) {
    const Operand& x = call.tensor("x");
    Shape order;
    for (const int32_t given : ints_of(call, "perm", x.rank())) {
      const int axis = normalize_axis(given, x.rank());
      if (std::ranges::find(order, axis) != order.end()) fail("'perm' names axis {} twice", axis);
      order.push_back(axis);
    }
    return permuted(x, order);
  }

  static Types infer(const Call& call) { return {source(call)}; }
  static bool view(const Call& call, Outputs out) { return set_view(out[0], source(call)); }
};

// reverse(x, axes = all)
// Example: reverse(x=f[2,3,4], axes=[0,2])
struct Reverse {
  static constexpr std::string_view name = "reverse";
  static constexpr Param params[] = {kReshaped, {"axes", kInt | kOptional}};
  static constexpr Properties properties = kViewProperties;

  static TensorRef source(const Call& call) {
    TensorRef x = call.tensor("x");
    const unsigned named = axis_bits(call, x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if ((named >> axis & 1U) != 0) narrow_axis(x, axis, x.shape[axis] - 1, x.shape[axis], -1);
    }
    return x;
  }

  static Types infer(const Call& call) { return {source(call)}; }
  static bool view(const Call& call, Outputs out) { return set_view(out[0], source(call)); }
};

}  // namespace

Family reshape_ops() {
  return family<Identity, Reshape, ReshapeLike, ExpandDims, Squeeze, Flatten2d, Transpose, Reverse>();
}

}  // namespace milrun::ops
