// Softmax and the norms.
#include <cmath>

#include "core/buffer.h"
#include "kernels/normalize.h"
#include "kernels/reduce.h"
#include "ops/axes.h"
#include "ops/lowering.h"

namespace milrun::ops {
namespace {

constexpr unsigned kOptionalFloat = kFloat | kOptional;

const float* floats_or_null(const Call& call, Key key) {
  const Operand* operand = call.optional(key);
  return operand != nullptr ? operand->floats() : nullptr;
}

void check_rank(const Call& call, int lowest) {
  if (call.shape("x").rank() < lowest) fail("'x' has shape {}; expected at least {} axes", call.shape("x"), lowest);
}

void check_count(const Call& call, Key key, int64_t count) {
  if (call.has(key) && call.shape(key).count() != count) {
    fail("'{}' has shape {}; expected {} values for 'x' of shape {}", key.text, call.shape(key), count,
         call.shape("x"));
  }
}

/// The checks that the norms with one parameter value per channel share.
Types infer_per_channel(const Call& call) {
  check_rank(call, 2);
  for (const Key key : {Key("mean"), Key("variance"), Key("gamma"), Key("beta")}) {
    check_count(call, key, call.shape("x")[1]);
  }
  call.number("epsilon", 0);
  return {call.type("x")};
}

/// Normalises to variance 1 over `axes`, then applies the operands 'gamma' and 'beta'.
void standardize(const Call& call, kernels::Axes axes, bool centered, int64_t channels, const Operand& out) {
  const Operand& x = call.tensor("x");
  const kernels::Norm norm{.centered = centered,
                           .divisor = static_cast<float>(kernels::slice_size(x.shape, axes)),
                           .epsilon = static_cast<float>(call.number("epsilon", 1e-5)),
                           .gamma = floats_or_null(call, "gamma"),
                           .beta = floats_or_null(call, "beta"),
                           .channels = channels};
  kernels::normalize(call.context(), x, axes, norm, out.floats());
}

// softmax(x, axis = -1)
struct Softmax {
  static constexpr std::string_view name = "softmax";
  static constexpr Param params[] = {{"x", kFloat | kStrided}, {"axis", kInt | kOptional}};

  static kernels::Axes axes(const Call& call) {
    return 1U << call.axis("axis", std::max(call.shape("x").rank(), 1), -1);
  }

  static Types infer(const Call& call) {
    axes(call);
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) {
    kernels::softmax(call.context(), call.tensor("x"), axes(call), out[0].floats());
  }
};

// layer_norm(x, axes = all, gamma = 1, beta = 0, epsilon = 1e-5)
struct LayerNorm {
  static constexpr std::string_view name = "layer_norm";
  static constexpr Param params[] = {{"x", kFloat | kStrided},
                                     {"axes", kInt | kOptional},
                                     {"gamma", kOptionalFloat},
                                     {"beta", kOptionalFloat},
                                     {"epsilon", kOptionalFloat}};

  static Types infer(const Call& call) {
    const Shape& shape = call.shape("x");
    const int64_t length = kernels::slice_size(shape, axes_of(call, shape.rank()));
    check_count(call, "gamma", length);
    check_count(call, "beta", length);
    call.number("epsilon", 0);
    return {call.type("x")};
  }

  static void run(const Call& call, Outputs out) { standardize(call, axes_of(call, out[0].rank()), true, 0, out[0]); }
};

// layer_norm that does not subtract the mean. MIL spells it out, and the pass fuse_norms finds it.
struct RmsNorm : LayerNorm {
  static constexpr std::string_view name = "rms_norm";
  static constexpr int since = kInternalOp;

  static void run(const Call& call, Outputs out) { standardize(call, axes_of(call, out[0].rank()), false, 0, out[0]); }
};

// instance_norm(x, gamma = 1, beta = 0, epsilon = 1e-5)
struct InstanceNorm {
  static constexpr std::string_view name = "instance_norm";
  static constexpr Param params[] = {
      {"x", kFloat | kStrided}, {"gamma", kOptionalFloat}, {"beta", kOptionalFloat}, {"epsilon", kOptionalFloat}};

  static Types infer(const Call& call) { return infer_per_channel(call); }

  static void run(const Call& call, Outputs out) {
    standardize(call, axes_from(2, out[0].rank()), true, out[0].shape[1], out[0]);
  }
};

// l2_norm(x, epsilon = 1e-6), over the last three axes
struct L2Norm {
  static constexpr std::string_view name = "l2_norm";
  static constexpr Param params[] = {{"x", kFloat | kStrided}, {"epsilon", kOptionalFloat}};

  static kernels::Norm norm(const Call& call) {
    return {.centered = false, .epsilon = static_cast<float>(call.number("epsilon", 1e-6))};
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
struct BatchNorm {
  static constexpr std::string_view name = "batch_norm";
  static constexpr Param params[] = {{"x", kFloat | kStrided},  {"mean", kFloat},         {"variance", kFloat},
                                     {"gamma", kOptionalFloat}, {"beta", kOptionalFloat}, {"epsilon", kOptionalFloat}};

  static Types infer(const Call& call) { return infer_per_channel(call); }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const int64_t channels = x.shape[1];
    const auto epsilon = static_cast<float>(call.number("epsilon", 1e-5));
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
};

// local_response_norm(x, size, alpha = 1e-4, beta = 0.75, k = 1)
// Apple's tests take the channels to be the third axis from the end, even at rank 3, where the documentation differs.
struct LocalResponseNorm {
  static constexpr std::string_view name = "local_response_norm";
  static constexpr Param params[] = {
      {"x", kFloat}, {"size", kInt}, {"alpha", kOptionalFloat}, {"beta", kOptionalFloat}, {"k", kOptionalFloat}};

  static Types infer(const Call& call) {
    check_rank(call, 3);
    if (call.integer("size") < 1) fail("'size' is {}; expected at least 1", call.integer("size"));
    for (const Key key : {Key("alpha"), Key("beta"), Key("k")}) call.number(key, 0);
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
    const Term weight = f.number(call.number("alpha", 1e-4) / static_cast<double>(size));
    const Term base = f.apply(Opcode::kMulAdd, sums, weight, f.number(call.number("k", 1)));
    f.apply(Opcode::kDiv, input, f.apply(Opcode::kPow, base, f.number(call.number("beta", 0.75))));
    kernels::run_elementwise(call.context(), f.instructions(), f.inputs(), out[0]);
  }
};

}  // namespace

Family normalization_ops() {
  return family<Softmax, LayerNorm, RmsNorm, InstanceNorm, L2Norm, BatchNorm, LocalResponseNorm>();
}

}  // namespace milrun::ops
