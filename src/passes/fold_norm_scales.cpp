// Moves a constant scale or shift that follows a layer norm or an RMS norm into its gamma and beta.
#include "kernels/decode.h"
#include "passes/arithmetic.h"

namespace milrun::passes {
namespace {

/// Longer than any model's rows of features. It bounds the constants that the pass makes.
constexpr int64_t kMaxLength = 32768;

/// The norm that gives `id`, if nothing else reads it, and its own gamma and beta are constant.
const Op* sole_norm(const Graph& graph, ValueId id) {
  const Op* norm = graph.sole_producer(id, "layer_norm");
  if (norm == nullptr) norm = graph.sole_producer(id, "rms_norm");
  const auto is_known = [&](const char* name) {
    return norm->arg(name) == kNoValue || graph.constant(norm->arg(name)) != nullptr;
  };
  return norm != nullptr && is_known("gamma") && is_known("beta") ? norm : nullptr;
}

void fold(Graph& graph, const Op& op, const Op& norm, const ScaleAndShift& next) {
  const std::optional<kernels::Axes> axes = axes_of(graph, norm);
  Shape line = graph.type(norm.arg("x")).shape;
  if (!axes || line.rank() != next.shape.rank()) return;
  for (int axis = 0; axis < line.rank(); ++axis) {
    if (!(*axes)[axis]) line[axis] = 1;
    if (line[axis] < 1 || (next.shape[axis] != 1 && next.shape[axis] != line[axis])) return;
  }
  const int64_t length = line.count();
  const Constant* old_gamma = graph.constant(norm.arg("gamma"));
  const Constant* old_beta = graph.constant(norm.arg("beta"));
  const auto fits_line = [&](const Constant* values) { return values == nullptr || values->shape.count() == length; };
  if (length > kMaxLength || !fits_line(old_gamma) || !fits_line(old_beta)) return;
  graph.budget().to_rewrite -= 2 * length;

  std::vector<float> gamma(length, 1);
  std::vector<float> beta(length, 0);
  if (old_gamma != nullptr) kernels::decode_floats(*old_gamma, 0, length, gamma.data());
  if (old_beta != nullptr) kernels::decode_floats(*old_beta, 0, length, beta.data());
  const Shape strides = TensorRef::dense(DType::kFp32, next.shape, nullptr).broadcast_to(line).strides;
  Shape index = Shape::filled(line.rank(), 0);
  for (int64_t i = 0; i < length; ++i, next_index(index, line)) {
    const int64_t at = offset_of(index, strides);
    const float scale = next.scale.empty() ? 1 : next.scale[at];
    gamma[i] *= scale;
    beta[i] = beta[i] * scale + (next.shift.empty() ? 0 : next.shift[at]);
  }
  const bool has_beta = old_beta != nullptr || !next.shift.empty();
  graph.replace(op, norm.kind,
                {{"x", {norm.arg("x")}},
                 {"axes", {norm.arg("axes")}},
                 {"epsilon", {norm.arg("epsilon")}},
                 {"gamma", {graph.add_constant(make_floats({length}, gamma))}},
                 {"beta", {has_beta ? graph.add_constant(make_floats({length}, beta)) : kNoValue}}});
}

}  // namespace

void fold_norm_scales(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    const Op* norm = sole_norm(graph, op.arg("x"));
    if (norm == nullptr) norm = sole_norm(graph, op.arg("y"));
    if (norm == nullptr || graph.budget().to_rewrite <= 0) return;
    if (const auto next = as_scale_and_shift(graph, op, kMaxLength)) fold(graph, op, *norm, *next);
  });
}

}  // namespace milrun::passes
