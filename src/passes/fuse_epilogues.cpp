// Joins to a linear or a conv what follows it of activation(y * factor + addend) * gate.
#include <algorithm>

#include "kernels/epilogue.h"
#include "passes/arithmetic.h"

namespace milrun::passes {
namespace {

using kernels::Activation;

/// In the order they apply.
constexpr std::string_view kStages[] = {"factor", "addend", "activation", "gate"};

/// The product that gives `id`, if `reader` alone reads it and it has not yet got that stage or a later one.
const Op* open_product(const Graph& graph, const Op& reader, ValueId id, std::string_view stage) {
  const Op* op = graph.producer(id);
  if (op == nullptr || graph.readers(id).size() != 1 || !keeps_float_shape(graph, reader, id)) return nullptr;
  if (op->kind != "linear" && op->kind != "conv" && op->kind != "fused_linear" && op->kind != "fused_conv")
    return nullptr;
  for (const ValueId operand : {op->arg("x"), op->arg("weight"), op->arg("bias")}) {
    if (operand != kNoValue && !is_float(graph.type(operand).dtype)) return nullptr;
  }
  // The declared type of the result decides how exact the product has to be, and fp32 would slow an fp16 one.
  if (graph.type(id).dtype == DType::kFp16 && graph.type(reader.outputs[0]).dtype != DType::kFp16) return nullptr;
  return std::all_of(std::ranges::find(kStages, stage), std::end(kStages),
                     [&](std::string_view later) { return op->arg(later) == kNoValue; })
             ? op
             : nullptr;
}

void add_stage(Graph& graph, const Op& reader, const Op& product, std::string_view stage, ValueId value) {
  graph.set_float_type(reader.outputs[0], graph.type(product.outputs[0]).dtype);
  Op fused = product;
  fused.set_arg(stage, value);
  graph.replace(reader, product.kind.ends_with("linear") ? "fused_linear" : "fused_conv", std::move(fused.args));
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
    const Op* product = open_product(graph, op, id, stage);
    if (product == nullptr || !(is_factor || is_alike(graph, other, id))) continue;
    add_stage(graph, op, *product, stage, other);
    return;
  }
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (op.kind == "add" || op.kind == "mul") {
      fuse_binary(graph, op);
    } else if (const Activation activation = activation_of(graph, op); activation != Activation::kNone) {
      const Op* product = open_product(graph, op, op.arg("x"), "activation");
      if (product != nullptr)
        add_stage(graph, op, *product, "activation", graph.add_constant(make_int(static_cast<int32_t>(activation))));
    }
  });
}

}  // namespace milrun::passes
