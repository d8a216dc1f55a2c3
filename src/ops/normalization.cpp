// Softmax and the norms.
#include <cmath>

#include "core/buffer.h"
#include "kernels/normalize.h"
#include "kernels/reduce.h"
#include "ops/axes.h"
#include "ops/channels_last.h"
#include "ops/elementwise.h"
#include "ops/moves.h"
#include "ops/normalization.h"

namespace milrun::ops {
namespace {

constexpr Param kGamma{"gamma", kFloat | kData | kOptional};
constexpr Param kBeta{"beta", kFloat | kData | kOptional};
constexpr Param kNormEpsilon{"epsilon", kFloat | kEpsilon, 1e-5};

void check_rank(const Call& call, int lowest) {
  if (call.shape("x").rank() < lowest) fail("'x' has shape {}; expected at least {} axes", call.shape("x"), lowest);
}

void check_count(const Call& call, ParamName param, int64_t count) {
  if (call.has(param) && call.shape(param).count() != count) {
    fail("'{}' has shape {}; expected {} values for 'x' of shape {}", param.text, call.shape(param), count,
         call.shape("x"));
  }
}

/// The checks that the norms with one parameter value per channel share.
Types infer_per_channel(const Call& call) {
  check_rank(call, 2);
  for (const ParamName param : {ParamName("mean"), ParamName("variance"), ParamName("gamma"), ParamName("beta")}) {
    check_count(call, param, in_mil_order(call, call.shape("x"))[1]);
  }
  call.number("epsilon");
  return {call.type("x")};
}

/// Normalises to variance 1 over `axes`, then applies the operands 'gamma' and 'beta'.
void standardize(const Call& call, kernels::Axes axes, bool centered, int64_t channels, const Operand& out) {
  const Operand& x = call.tensor("x");
  const kernels::Norm norm{.centered = centered,
                           .divisor = static_cast<float>(kernels::slice_size(x.shape, axes)),
                           .epsilon = static_cast<float>(call.number("epsilon")),
                           .gamma = floats_or_null(call, "gamma"),
                           .beta = floats_or_null(call, "beta"),
                           .channels = channels};
  kernels::normalize(call.context(), x, axes, norm, out.floats());
}

// softmax(x, axis = -1)
// Example: softmax(x=f[2,3,5], axis={1|-1})
struct Softmax {
  static constexpr std::string_view name = "softmax";
  static constexpr Param params[] = {{"x", kFloat | kStrided | kExponent}, {"axis", kInt, -1}};
  static constexpr Properties properties = {
      .traits = kNoTraits, .flops = flops_per_output<5>, .regions = needs_whole_axis, .bound = keeps_finite};

  static kernels::Axes axes(const Call& call) { return 1U << call.axis("axis", std::max(call.shape("x").rank(), 1)); }

  static Types infer(const Call& call) {
    axes(call);
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) {
    kernels::softmax(call.context(), call.tensor("x"), axes(call), out[0].floats());
  }
};

// layer_norm(x, axes = all, gamma = 1, beta = 0, epsilon = 1e-5)
// Example: layer_norm(x=f[2,3,5], {axes=[-1], gamma=w[5], beta=w[5]|axes=[1], gamma=w[3]|axes=[0,2]}, epsilon=0.001)
struct LayerNorm {
  static constexpr std::string_view name = "layer_norm";
  static constexpr Param params[] = {{"x", kFloat | kStrided}, {"axes", kInt | kOptional}, kGamma, kBeta, kNormEpsilon};

  static Types infer(const Call& call) {
    const Shape& shape = call.shape("x");
    const int64_t length = kernels::slice_size(shape, axes_of(call, shape.rank()));
    check_count(call, "gamma", length);
    check_count(call, "beta", length);
    call.number("epsilon");
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) { standardize(call, axes_of(call, out[0].rank()), true, 0, out[0]); }

  static NormBound norm(const NormQuery& query) {
    const Call& call = query.call;
    const int axis = query.vectors.axis;
    if (!standardizes_along(call, axis)) return {};
    const double gamma = call.has("gamma") ? max_magnitude(call.floats("gamma")) : 1;
    return {gamma * std::sqrt(call.shape("x")[axis]) + euclidean_norm(call.floats("beta"))};
  }

  static constexpr Properties properties = {.traits = kNormalizes,
                                            .flops = flops_per_output<7>,
                                            .regions = needs_whole_listed_axes,
                                            .bound = finite_with_epsilon,
                                            .norm = norm};
};

// layer_norm that does not subtract the mean. MIL spells it out, and the pass fuse_norms finds it.
struct RmsNorm : LayerNorm {
  static constexpr std::string_view name = "rms_norm";
  static constexpr int since = kInternalOp;

  static void run(const Call& call, Outputs out) { standardize(call, axes_of(call, out[0].rank()), false, 0, out[0]); }
};

// instance_norm(x, gamma = 1, beta = 0, epsilon = 1e-5)
// Example: instance_norm(x=f[2,3,4,5], gamma=w[3], beta=w[3], epsilon=0.001)
struct InstanceNorm {
  static constexpr std::string_view name = "instance_norm";
  static constexpr Param params[] = {{"x", kFloat | kStrided}, kGamma, kBeta, kNormEpsilon};
  static constexpr Properties properties = {
      .traits = kNormalizes, .flops = flops_per_output<7>, .regions = needs_everything, .bound = finite_with_epsilon};

  static Types infer(const Call& call) { return infer_per_channel(call); }

  static void run(const Call& call, Outputs out) {
    const kernels::Axes positions = axes_from(2, out[0].rank()) >> (has_channels_last(call) ? 1 : 0);
    standardize(call, positions, true, in_mil_order(call, out[0].shape)[1], out[0]);
  }
};

// l2_norm(x, epsilon = 1e-6), over the last three axes
struct L2Norm {
  static constexpr std::string_view name = "l2_norm";
  static constexpr Param params[] = {{"x", kFloat | kStrided}, {"epsilon", kFloat | kEpsilon, 1e-6}};
  static constexpr Properties properties = {
      .traits = kNormalizes, .flops = flops_per_output<3>, .regions = needs_everything, .bound = finite_with_epsilon};

  static kernels::Norm norm(const Call& call) {
    return {.centered = false, .epsilon = static_cast<float>(call.number("epsilon"))};
  }

  static Types infer(const Call& call) {
    check_rank(call, 3);
    norm(call);
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    kernels::normalize(call.context(), x, axes_from(x.rank() - 3, x.rank()), norm(call), out[0].floats());
  }
};

// batch_norm(x, mean, variance, gamma = 1, beta = 0, epsilon = 1e-5)
// Example: batch_norm(x=f[2,3,4,5], mean=w[3], variance=w[3], gamma=w[3], beta=w[3], epsilon=0.001)
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  static constexpr Param params[] = {
      {"x", kFloat | kStrided}, {"mean", kFloat | kData}, {"variance", kFloat | kData}, kGamma, kBeta, kNormEpsilon};

  static Types infer(const Call& call) { return infer_per_channel(call); }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int64_t channels = x.shape[1];
    const auto epsilon = static_cast<float>(call.number("epsilon"));
    const float* variance = call.tensor("variance").floats();
    const float* gamma = floats_or_null(call, "gamma");
    thread_local Buffer scratch;
    auto* scales = scratch.reserve_for<float>(channels);
    for (int64_t i = 0; i < channels; ++i) {
      scales[i] = (gamma != nullptr ? gamma[i] : 1) / std::sqrt(variance[i] + epsilon);
    }

    const auto vector = [&](const float* values) { return Operand{TensorRef::dense(x.dtype, {channels}, values)}; };
    const Operand mean = vector(call.tensor("mean").floats());
    const Operand scale = vector(scales);
    const Operand beta = vector(floats_or_null(call, "beta"));
    const int spatial = x.rank() - 2;
    Lowering f;
    const Term input = f.read(x);
    const Term centered = f.apply(Opcode::kSub, input, f.read(mean, spatial));
    const Term shift = call.has("beta") ? f.read(beta, spatial) : f.number(0);
    f.apply(Opcode::kMulAdd, centered, f.read(scale, spatial), shift);
    kernels::run_elementwise(call.context(), f.instructions(), f.inputs(), out[0]);
  }

  static Bound bound(const Call& call, CallAnalysis& analysis) {
    return analysis.bound(call.tensor("variance")) >= Bound::kNonNegative ? finite_with_epsilon(call, analysis)
                                                                          : Bound::kNone;
  }

  static constexpr Properties properties = {
      .traits = kElementwise, .flops = flops_per_output<3>, .regions = needs_everything, .bound = bound};
};

// local_response_norm(x, size, alpha = 1e-4, beta = 0.75, k = 1)
// Apple's tests take the channels to be the third axis from the end, even at rank 3, where the documentation differs.
// Example: local_response_norm(x=f[2,6,4,5], size=3, alpha=0.1, beta=0.75, k=1.0)
struct LocalResponseNorm {
  static constexpr std::string_view name = "local_response_norm";
  static constexpr Param params[] = {
      {"x", kFloat | kData}, {"size", kInt}, {"alpha", kFloat, 1e-4}, {"beta", kFloat, 0.75}, {"k", kFloat, 1}};

  static Types infer(const Call& call) {
    check_rank(call, 3);
    if (call.integer("size") < 1) fail("'size' is {}; expected at least 1", call.integer("size"));
    for (const ParamName param : {ParamName("alpha"), ParamName("beta"), ParamName("k")}) call.number(param);
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int64_t size = call.integer("size");
    thread_local Buffer scratch;
    const Operand squares{TensorRef::dense(x.dtype, x.shape, scratch.reserve_for<float>(x.count()))};
    kernels::sum_neighbour_squares(call.context(), x, x.rank() - 3, size / 2, (size - 1) / 2, squares.floats());

    Lowering f;
    const Term input = f.read(x);
    const Term sums = f.read(squares);
    const Term weight = f.number(call.number("alpha") / static_cast<double>(size));
    const Term base = f.apply(Opcode::kMulAdd, sums, weight, f.number(call.number("k")));
    f.apply(Opcode::kDiv, input, f.apply(Opcode::kPow, base, f.number(call.number("beta"))));
    kernels::run_elementwise(call.context(), f.instructions(), f.inputs(), out[0]);
  }

  static double flops(const Call& call, Operands results) {
    return static_cast<double>(results[0].count()) * (2 * call.number("size") + 4);
  }

  static constexpr Properties properties = {
      .traits = kCostly, .flops = flops, .regions = needs_everything, .bound = unbounded};
};

}  // namespace

bool standardizes_along(const Call& call, int axis) {
  const auto is_constant = [&](ParamName param) { return !call.has(param) || call.tensor(param).constant != nullptr; };
  const std::string_view name = call.binding().def->name;
  return (name == LayerNorm::name || name == RmsNorm::name) && is_constant("gamma") && is_constant("beta") &&
         call.number("epsilon") >= 0 && axes_of(call, call.shape("x").rank()) == kernels::Axes(1U << axis);
}

Family normalization_ops() {
  static constexpr OpDef kDefs[] = {define<Softmax>(),
                                    define<LayerNorm>(),
                                    define<RmsNorm>(),
                                    define<InstanceNorm>(),
                                    channels_last_twin<InstanceNorm>("nhwc_instance_norm"),
                                    define<L2Norm>(),
                                    define<BatchNorm>(),
                                    define<LocalResponseNorm>()};
  return kDefs;
}

}  // namespace milrun::ops
