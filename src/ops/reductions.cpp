// The ops that sum or search along axes.
#include "kernels/reduce.h"
#include "ops/axes.h"
#include "ops/op.h"

namespace milrun::ops {
namespace {

using kernels::Reduction;

Shape reduced_shape(const Call& call, kernels::Axes axes) {
  const Shape& shape = call.shape("x");
  const bool keep_dims = call.flag("keep_dims");
  Shape result;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (!axes[axis] || keep_dims) result.push_back(axes[axis] ? 1 : shape[axis]);
  }
  return result;
}

// reduce_*(x, axes = all, keep_dims = false)
struct OverAxes {
  static constexpr Param params[] = {
      {"x", kNumber | kStrided}, {"axes", kInt | kOptional}, {"keep_dims", kBool | kOptional}};

  static kernels::Axes axes(const Call& call) { return axes_of(call, call.shape("x").rank()); }

  static Types infer(const Call& call) { return {{call.type("x").dtype, reduced_shape(call, axes(call))}}; }
};

// reduce_arg*(x, axis = -1, keep_dims = false, output_dtype = "int32")
struct OverOneAxis {
  static constexpr Param params[] = {{"x", kNumber | kStrided},
                                     {"axis", kInt | kOptional},
                                     {"keep_dims", kBool | kOptional},
                                     {"output_dtype", kString | kOptional}};

  static kernels::Axes axes(const Call& call) { return 1U << call.axis("axis", call.shape("x").rank(), -1); }

  static Types infer(const Call& call) {
    const bool is_narrow = call.choice("output_dtype", {"int32", "uint16"}) == 1;
    const int64_t length = kernels::slice_size(call.shape("x"), axes(call));
    const Shape shape = reduced_shape(call, axes(call));
    if (length == 0 && shape.count() > 0) fail("'x' has shape {}, with nothing to choose from", call.shape("x"));
    if (is_narrow && length > UINT16_MAX + 1) fail("the axis has {} positions, too many for uint16", length);
    return {{is_narrow ? DType::kUint16 : DType::kInt32, shape}};
  }
};

template <Reduction kReduction, class Form = OverAxes>
constexpr OpDef reduction(std::string_view name) {
  OpDef def{name, Form::params};
  def.infer = Form::infer;
  def.run = [](const Call& call, Outputs out) {
    kernels::reduce(call.context(), kReduction, call.tensor("x"), Form::axes(call), out[0]);
  };
  return def;
}

// cumsum(x, axis = 0, exclusive = false, reverse = false)
struct Cumsum {
  static constexpr std::string_view name = "cumsum";
  static constexpr Param params[] = {
      {"x", kNumber}, {"axis", kInt | kOptional}, {"exclusive", kBool | kOptional}, {"reverse", kBool | kOptional}};

  static kernels::CumSum settings(const Call& call) {
    return {call.axis("axis", call.shape("x").rank(), 0), call.flag("exclusive"), call.flag("reverse")};
  }

  static Types infer(const Call& call) {
    settings(call);
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) {
    kernels::cumsum(call.context(), call.tensor("x"), settings(call), out[0].words());
  }
};

}  // namespace

Family reduction_ops() {
  static constexpr OpDef kDefs[] = {
      define<Cumsum>(),
      reduction<Reduction::kArgMax, OverOneAxis>("reduce_argmax"),
      reduction<Reduction::kArgMin, OverOneAxis>("reduce_argmin"),
      reduction<Reduction::kL1Norm>("reduce_l1_norm"),
      reduction<Reduction::kL2Norm>("reduce_l2_norm"),
      reduction<Reduction::kLogSum>("reduce_log_sum"),
      reduction<Reduction::kLogSumExp>("reduce_log_sum_exp"),
      reduction<Reduction::kMax>("reduce_max"),
      reduction<Reduction::kMean>("reduce_mean"),
      reduction<Reduction::kMin>("reduce_min"),
      reduction<Reduction::kProduct>("reduce_prod"),
      reduction<Reduction::kSum>("reduce_sum"),
      reduction<Reduction::kSumOfSquares>("reduce_sum_square"),
  };
  return kDefs;
}

}  // namespace milrun::ops
