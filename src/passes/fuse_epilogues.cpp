// fuse_epilogues: activation(y * factor + addend) * gate -> fused_linear or fused_conv, where y is the result of a
// linear or a conv and any of the four stages may be missing. The kernel applies this epilogue to each tile while it is
// still in the cache. The pass adds one stage at a time, as it meets the ops in order.
#include <algorithm>

#include "kernels/epilogue.h"
#include "passes/patterns.h"

namespace milrun::passes {
namespace {

using kernels::Activation;

/// The operands of the epilogue, in the order in which the kernel applies them.
constexpr std::string_view kStages[] = {"factor", "addend", "activation", "gate"};

/// The linear or conv that gives `id`, if `reader` alone reads it and it has not yet got that stage or a later one.
const Op* matmul_open_to(const Graph& graph, const Op& reader, ValueId id, std::string_view stage) {
  const Op* op = graph.producer(id);
  if (op == nullptr || graph.readers(id).size() != 1 || !keeps_float_shape(graph, reader, id)) return nullptr;
  if (op->kind != "linear" && op->kind != "conv" && op->kind != "fused_linear" && op->kind != "fused_conv")
    return nullptr;
  for (const ValueId operand : {op->arg("x"), op->arg("weight"), op->arg("bias")}) {
    if (operand != kNoValue && !is_float(graph.type(operand).dtype)) return nullptr;
  }
  // A fused op has one declared type, which sets its accuracy. An fp32 stage would force an fp16 matmul to a slower
  // method.
  if (graph.type(id).dtype == DType::kFp16 && graph.type(reader.outputs[0]).dtype != DType::kFp16) return nullptr;
  return std::all_of(std::ranges::find(kStages, stage), std::end(kStages),
                     [&](std::string_view later) { return op->arg(later) == kNoValue; })
             ? op
             : nullptr;
}

void add_stage(Graph& graph, const Op& reader, const Op& matmul, std::string_view stage, ValueId value) {
  graph.set_float_type(reader.outputs[0], graph.type(matmul.outputs[0]).dtype);
  Op fused = matmul;
  fused.set_arg(stage, value);
  graph.replace(reader, matmul.kind.ends_with("linear") ? "fused_linear" : "fused_conv", std::move(fused.args));
}

Activation activation_of(const Graph& graph, const Op& op) {
  if (op.kind == "relu") return Activation::kRelu;
  if (op.kind == "silu") return Activation::kSilu;
  if (op.kind != "gelu") return Activation::kNone;
  const std::optional<std::string_view> mode = op.arg("mode") == kNoValue ? "EXACT" : graph.text(op.arg("mode"));
  return mode == "EXACT" ? Activation::kGelu : mode == "TANH_APPROXIMATION" ? Activation::kGeluTanh : Activation::kNone;
}

/// Whether `other` is likely to have the shape of `id`, so that the kernel can read it as it is.
bool is_alike(const Graph& graph, ValueId other, ValueId id) {
  const Shape& shape = graph.type(id).shape;
  return is_float(graph.type(other).dtype) && graph.type(other).shape == shape && graph.type(other).has_rank;
}

void fuse_binary(Graph& graph, const Op& op) {
  for (const auto& [id, other] : both_orders(op)) {
    const bool is_factor = op.kind == "mul" && graph.scalar(other) && is_float(graph.type(other).dtype);
    const std::string_view stage = is_factor ? "factor" : op.kind == "add" ? "addend" : "gate";
    const Op* matmul = matmul_open_to(graph, op, id, stage);
    if (matmul == nullptr || !(is_factor || is_alike(graph, other, id))) continue;
    add_stage(graph, op, *matmul, stage, other);
    return;
  }
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (op.kind == "add" || op.kind == "mul") {
      fuse_binary(graph, op);
    } else if (const Activation activation = activation_of(graph, op); activation != Activation::kNone) {
      const Op* matmul = matmul_open_to(graph, op, op.arg("x"), "activation");
      if (matmul != nullptr)
        add_stage(graph, op, *matmul, "activation", graph.add_constant(make_int(static_cast<int32_t>(activation))));
    }
  });
}

}  // namespace milrun::passes
