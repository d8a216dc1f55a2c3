// fuse_epilogues: a linear layer or a convolution, and the element-wise ops after it -> one op, whose kernel applies
// those as stages to each tile while it is still in the cache. The pass adds one op at a time, as it meets them in
// order.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/epilogue.h"
#include "passes/patterns.h"

namespace milrun::passes {
namespace {

using kernels::Stage;
using enum kernels::StageKind;

/// What an op does to the result of a layer.
struct Stages {
  std::vector<Stage> stages;
  ValueId operand = kNoValue;
};

std::string fused_kind(const Op& layer) {
  return layer.kind == "linear" || layer.kind == "conv" ? "fused_" + layer.kind : layer.kind;
}

bool is_float_layer(const Graph& graph, const Op& op) {
  return is_one_of(op, {"conv", "fused_conv", "fused_linear", "linear", "nhwc_conv", "nhwc_conv_transpose"}) &&
         std::ranges::all_of(std::array{op.arg("x"), op.arg("weight"), op.arg("bias")},
                             [&](ValueId id) { return id == kNoValue || is_float(graph.type(id).dtype); });
}

/// The layer that gives `id`, if `reader` alone reads it.
const Op* layer_before(const Graph& graph, const Op& reader, ValueId id) {
  const Op* op = graph.producer(id);
  if (op == nullptr || graph.readers(id).size() != 1 || !is_float_layer(graph, *op) ||
      !keeps_float_shape(graph, reader, id))
    return nullptr;
  // A fused op has one declared type, which sets its accuracy. An fp32 stage would force an fp16 matmul to a slower
  // method.
  const bool is_widened = graph.type(id).dtype == DType::kFp16 && graph.type(reader.outputs[0]).dtype != DType::kFp16;
  return is_widened ? nullptr : op;
}

void add_stages(Graph& graph, const Op& reader, const Op& layer, const Stages& added) {
  constexpr size_t kStageWords = sizeof(Stage) / sizeof(int32_t);
  std::vector<int32_t> words = graph.ints(layer.arg("stages")).value_or(std::vector<int32_t>());
  const size_t first = words.size();
  words.resize(first + added.stages.size() * kStageWords);
  if (words.size() > kernels::kMaxStages * kStageWords) return;
  std::memcpy(&words[first], added.stages.data(), added.stages.size() * sizeof(Stage));
  Op fused = layer;
  fused.set_arg("stages", graph.add_constant(make_ints({std::ssize(words)}, words)));
  if (added.operand != kNoValue) {
    if (fused.find_arg("stage_operands") == nullptr) fused.args.push_back({"stage_operands"});
    std::ranges::find(fused.args, "stage_operands", &ir::Arg::name)->values.push_back(added.operand);
  }
  graph.set_float_type(reader.outputs[0], graph.type(layer.outputs[0]).dtype);
  graph.replace(reader, fused_kind(layer), std::move(fused.args));
}

std::optional<Stages> activation_of(const Graph& graph, const Op& op) {
  constexpr float kInf = std::numeric_limits<float>::infinity();
  bool are_known = true;
  const auto number = [&](std::string_view name) {
    const std::optional<double> value = graph.scalar(op.arg(name));
    are_known = are_known && value && !std::isnan(*value);
    return static_cast<float>(value.value_or(0));
  };
  const auto stages = [&](std::vector<Stage> list) {
    return are_known ? std::optional(Stages{std::move(list)}) : std::nullopt;
  };
  if (op.kind == "relu") return stages({{kClamp, 0, kInf}});
  if (op.kind == "relu6") return stages({{kClamp, 0, 6}});
  if (op.kind == "clip") return stages({{kClamp, number("alpha"), number("beta")}});
  if (op.kind == "leaky_relu") return stages({{kLeakyRelu, number("alpha")}});
  if (op.kind == "sigmoid") return stages({{kSigmoid}});
  if (op.kind == "silu") return stages({{kSilu}});
  if (op.kind == "sigmoid_hard") return stages({{kScale, number("alpha")}, {kShift, number("beta")}, {kClamp, 0, 1}});
  if (op.kind == "hard_swish") return stages({{kHardSwish, number("alpha"), number("beta"), number("threshold")}});
  if (op.kind == "fake_quantize")
    return stages({{kFakeQuantize, number("scale"), number("lowest"), number("level_of_nan")}});
  if (op.kind != "gelu") return std::nullopt;
  const std::optional<std::string_view> mode = op.arg("mode") == kNoValue ? "EXACT" : graph.text(op.arg("mode"));
  if (mode == "EXACT") return stages({{kGelu}});
  return mode == "TANH_APPROXIMATION" ? stages({{kGeluTanh}}) : std::nullopt;
}

/// Whether the kernel is likely to read `other` as it lies: it has the shape of the layer's result, or is a constant
/// with a value for each channel. Any other operand might be a mask, which only an element-wise op can skip rows by.
bool suits_stage(const Graph& graph, ValueId other, const Op& layer) {
  const ir::Type& type = graph.type(other);
  const Shape& result = graph.type(layer.outputs[0]).shape;
  if (!is_float(type.dtype) || !type.has_rank || type.shape.rank() > result.rank()) return false;
  if (type.shape == result) return true;
  const bool is_channels_first = layer.kind == "conv" || layer.kind == "fused_conv";
  const int from_end = is_channels_first ? result.rank() - 1 : 1;
  return graph.constant(other) != nullptr && type.shape.rank() >= from_end && !(is_channels_first && result[0] != 1) &&
         type.shape.count() == type.shape[type.shape.rank() - from_end] &&
         type.shape.count() == result[result.rank() - from_end];
}

void fuse_binary(Graph& graph, const Op& op) {
  for (const auto& [id, other] : both_orders(op)) {
    const Op* layer = layer_before(graph, op, id);
    if (layer == nullptr || (op.kind == "leaky_relu_by" && id != op.arg("x"))) continue;
    const std::optional<double> number = is_float(graph.type(other).dtype) ? graph.scalar(other) : std::nullopt;
    if (number) {
      const auto kind = op.kind == "add" ? kShift : op.kind == "mul" ? kScale : kLeakyRelu;
      return add_stages(graph, op, *layer, {{{kind, static_cast<float>(*number)}}});
    }
    if (suits_stage(graph, other, *layer))
      return add_stages(graph, op, *layer, {{{op.kind == "add" ? kAdd : op.kind == "mul" ? kMul : kPrelu}}, other});
  }
}

}  // namespace

void fuse_epilogues(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (is_one_of(op, {"add", "leaky_relu_by", "mul"})) return fuse_binary(graph, op);
    const std::optional<Stages> activation = activation_of(graph, op);
    const Op* layer = activation ? layer_before(graph, op, op.arg("x")) : nullptr;
    if (layer != nullptr) add_stages(graph, op, *layer, *activation);
  });
}

// note_grids: layer(fake_quantize(x)) -> the same, with the levels that its input is known to have. If its weights are
// int8 too, the layer can then multiply in int8 and lose nothing.

void note_grids(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (!is_one_of(op, {"linear", "nhwc_conv"}) || !is_float_layer(graph, op)) return;
    const Op* source = graph.producer(op.arg("x"));
    for (int left = 3; left > 0 && source != nullptr && is_one_of(*source, {"reshape", "transpose"}); --left)
      source = graph.producer(source->arg("x"));
    if (source == nullptr || source->kind != "fake_quantize") return;
    const auto number = [&](std::string_view name) {
      return static_cast<float>(graph.scalar(source->arg(name)).value_or(0));
    };
    Op noted = op;
    noted.set_arg("grid", graph.add_constant(make_floats({2}, std::array{number("scale"), number("lowest")})));
    graph.replace(op, fused_kind(op), std::move(noted.args));
  });
}

}  // namespace milrun::passes
