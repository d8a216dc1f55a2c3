#include "passes/class_scores.h"

#include <algorithm>

#include "ops/registry.h"

namespace milrun::passes {
namespace {

/// The op's only operand that is computed and has several elements, or else kNoValue.
ir::ValueId only_computed_operand(const Dataflow& flow, const ir::Op& op) {
  ir::ValueId found = ir::kNoValue;
  for (const ir::ValueId id : flow.operands(op)) {
    if (flow.value(id).constant || id == found) continue;
    if (found != ir::kNoValue) return ir::kNoValue;
    found = id;
  }
  return found;
}

/// The operand whose classes the op ranks in the same order, or else kNoValue.
ir::ValueId ranked_alike(const Dataflow& flow, const ir::Op& op) {
  if (ir::is_one_of(op, {"add", "sub", "mul", "real_div"})) return only_computed_operand(flow, op);
  const bool is_pool = ir::is_one_of(op, {"reduce_mean", "avg_pool"});
  const bool is_resize = op.kind.starts_with("resize") || op.kind.starts_with("upsample");
  if (is_pool || is_resize || ir::is_one_of(op, {"log", "sigmoid"})) return flow.first_operand(op);
  return moves_or_casts(op) && !ir::is_one_of(op, {"concat", "stack"}) ? flow.first_operand(op) : ir::kNoValue;
}

/// A convolution that gives as many channels as the model takes, or three, most likely draws an image.
bool is_image_like(const Dataflow& flow, const Shape& shape) {
  constexpr int64_t kColors = 3;
  if (shape.rank() != 4 || (shape[2] == 1 && shape[3] == 1)) return false;
  return shape[1] == kColors || std::ranges::any_of(flow.function().info.inputs, [&](const Feature& input) {
           return input.shape.size() == 4 && input.shape[1] == shape[1];
         });
}

}  // namespace

ClassScores find_class_scores(const Dataflow& flow, ir::ValueId output) {
  ir::ValueId id = flow.sources(output).size() == 1 ? flow.sources(output).front() : ir::kNoValue;
  // A loop's variables can lead back to an op that was seen, so the steps are counted.
  for (size_t steps = flow.ops().size(); steps > 0 && flow.producer(id) != nullptr; --steps) {
    const ir::Op& op = *flow.producer(id);
    const Shape& shape = flow.value(id).type.shape;
    if (op.kind == "reduce_argmax") return {ClassScores::Kind::kChoices};
    int axis = shape.rank() - 1;
    if (op.kind == "softmax") {
      axis = static_cast<int>(flow.scalar(flow.operand(op, "axis")).value_or(-1));
      if (axis < 0) axis += shape.rank();
    } else if (ops::has_trait(op, ops::kConvolution)) {
      if (is_image_like(flow, shape)) break;
      axis = 1;
    } else if (!ops::has_trait(op, ops::kMatmul)) {
      // coremltools writes a log-softmax as a difference from a sum, or as a softmax and a logarithm.
      const ir::Op* sum = op.kind == "sub" ? flow.producer(flow.operand(op, "y")) : nullptr;
      id = sum != nullptr && sum->kind == "reduce_log_sum_exp" ? flow.operand(op, "x") : ranked_alike(flow, op);
      continue;
    }
    if (axis < 0 || axis >= shape.rank() || shape[axis] < 2) break;
    return {ClassScores::Kind::kScores, shape[axis], axis != shape.rank() - 1, op.kind != "softmax"};
  }
  return {};
}

}  // namespace milrun::passes
