// The ops that sum or search along axes.
#include "kernels/reduce.h"
#include "ops/axes.h"
#include "ops/op.h"

namespace milrun::ops {
namespace {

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
template <unsigned kRole = 0>
struct OverAxes {
  static constexpr RegionRule regions = needs_whole_listed_axes;
  static constexpr Param params[] = {
      {"x", kNumber | kStrided | kRole}, {"axes", kInt | kOptional}, {"keep_dims", kBool, false}};

  static kernels::Axes axes(const Call& call) { return axes_of(call, call.shape("x").rank()); }

  static Types infer(const Call& call) { return {{call.type("x").dtype, reduced_shape(call, axes(call))}}; }
};

// reduce_arg*(x, axis = -1, keep_dims = false, output_dtype = "int32")
struct OverOneAxis {
  static constexpr RegionRule regions = needs_whole_axis;
  static constexpr Param params[] = {{"x", kNumber | kStrided},
                                     {"axis", kInt, -1},
                                     {"keep_dims", kBool, false},
                                     {"output_dtype", kString | kOptional}};

  static kernels::Axes axes(const Call& call) { return 1U << call.axis("axis", call.shape("x").rank()); }

  static Types infer(const Call& call) {
    const bool is_narrow = call.choice("output_dtype", {"int32", "uint16"}) == 1;
    const int64_t length = kernels::slice_size(call.shape("x"), axes(call));
    const Shape shape = reduced_shape(call, axes(call));
    if (length == 0 && shape.count() > 0) fail("'x' has shape {}, with nothing to choose from", call.shape("x"));
    if (is_narrow && length > UINT16_MAX + 1) fail("the axis has {} positions, too many for uint16", length);
    return {{is_narrow ? DType::kUint16 : DType::kInt32, shape}};
  }
};

/// The mean of no elements is NaN, and their maximum or minimum is infinite.
Bound keeps_sign_unless_empty(const Call& call, CallAnalysis& analysis) {
  return call.shape("x").count() == 0 ? Bound::kNone : keeps_sign(call, analysis);
}

/// A sum of no elements is zero.
Bound bound_of_sum(const Call& call, CallAnalysis& analysis) {
  return std::min(Bound::kNonNegative, keeps_sign(call, analysis));
}

template <kernels::Reduction kKind, class Form = OverAxes<>>
constexpr OpDef reduction(std::string_view name, unsigned traits, BoundRule bound) {
  OpDef def{.name = name,
            .params = Form::params,
            .properties = {.traits = traits, .flops = flops_per_input<1>, .regions = Form::regions, .bound = bound}};
  def.infer = Form::infer;
  def.run = [](const Call& call, Outputs out) {
    kernels::reduce(call.context(), kKind, call.tensor("x"), Form::axes(call), out[0]);
  };
  return def;
}

// cumsum(x, axis = 0, exclusive = false, reverse = false)
// Example: cumsum(x=f[2,3,5], axis=1, exclusive=true, reverse=true)
struct Cumsum {
  static constexpr std::string_view name = "cumsum";
  static constexpr Param params[] = {
      {"x", kNumber | kData}, {"axis", kInt, 0}, {"exclusive", kBool, false}, {"reverse", kBool, false}};
  static constexpr Properties properties = {.traits = kReduction | kRational,
                                            .flops = flops_per_input<1>,
                                            .regions = needs_whole_axis,
                                            .bound = keeps_finite};

  static kernels::CumSum settings(const Call& call) {
    return {call.axis("axis", call.shape("x").rank()), call.flag("exclusive"), call.flag("reverse")};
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
  using enum kernels::Reduction;
  static constexpr OpDef kDefs[] = {
      define<Cumsum>(),
      reduction<kArgMax, OverOneAxis>("reduce_argmax", kReduction | kRanks, keeps_finite),
      reduction<kArgMin, OverOneAxis>("reduce_argmin", kReduction | kRanks, keeps_finite),
      reduction<kL1Norm>("reduce_l1_norm", kReduction | kRational, keeps_finite),
      reduction<kL2Norm>("reduce_l2_norm", kReduction, keeps_finite),
      reduction<kLogSum, OverAxes<kLogArgument>>("reduce_log_sum", kReduction, unbounded),
      reduction<kLogSumExp, OverAxes<kExponent>>("reduce_log_sum_exp", kReduction, unbounded),
      reduction<kMax>("reduce_max", kReduction | kRational, keeps_sign_unless_empty),
      reduction<kMean>("reduce_mean", kReduction | kRational, keeps_sign_unless_empty),
      reduction<kMin>("reduce_min", kReduction | kRational, keeps_sign_unless_empty),
      reduction<kProduct>("reduce_prod", kReduction | kRational, unbounded),
      reduction<kSum>("reduce_sum", kReduction | kRational, bound_of_sum),
      reduction<kSumOfSquares>("reduce_sum_square", kReduction, keeps_finite),
  };
  return kDefs;
}

}  // namespace milrun::ops
