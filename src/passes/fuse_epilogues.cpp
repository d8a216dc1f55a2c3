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
  return is_one_of(
             op, {"banded_conv", "conv", "fused_conv", "fused_linear", "linear", "nhwc_conv", "nhwc_conv_transpose"}) &&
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

constexpr size_t kStageWords = sizeof(Stage) / sizeof(int32_t);

/// A constant with the stages in `words`, and then `more`.
ValueId add_stage_list(Graph& graph, std::vector<int32_t> words, std::span<const Stage> more) {
  const size_t first = words.size();
  words.resize(first + more.size() * kStageWords);
  std::memcpy(&words[first], more.data(), more.size_bytes());
  return graph.add_constant(make_ints({std::ssize(words)}, words));
}

/// A layer's bound takes it for granted that finite operands give a finite result.
bool keeps_results_finite(const Stage& stage) {
  if (stage.kind == kClamp) return stage.a < INFINITY && stage.b > -INFINITY;
  return std::isfinite(stage.a) && std::isfinite(stage.b);
}

void add_stages(Graph& graph, const Op& reader, const Op& layer, const Stages& added) {
  if (!std::ranges::all_of(added.stages, keeps_results_finite)) return;
  if (added.operand != kNoValue && layer.kind == "banded_conv") return;
  std::vector<int32_t> words = graph.ints(layer.arg("stages")).value_or(std::vector<int32_t>());
  if (words.size() / kStageWords + added.stages.size() > kernels::kMaxStages) return;
  Op fused = layer;
  fused.set_arg("stages", add_stage_list(graph, std::move(words), added.stages));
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
    return are_known && std::ranges::all_of(list, keeps_results_finite) ? std::optional(Stages{std::move(list)})
                                                                        : std::nullopt;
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
    return stages({{kFakeQuantize, number("step"), number("lowest"), number("level_of_nan"), number("scale")}});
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
    if (!suits_stage(graph, other, *layer)) continue;
    const Op* scaling = op.kind == "add" ? graph.sole_producer(other, "mul") : nullptr;
    if (scaling != nullptr && suits_stage(graph, scaling->arg("x"), *layer)) {
      if (const std::optional<double> factor = graph.scalar(scaling->arg("y")))
        return add_stages(graph, op, *layer, {{{kAdd, static_cast<float>(*factor)}}, scaling->arg("x")});
    }
    return add_stages(graph, op, *layer, {{{op.kind == "add" ? kAdd : op.kind == "mul" ? kMul : kPrelu, 1}}, other});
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

// fuse_prologues: pointwise nhwc_conv(stages(concat(parts))) -> joined_linear(parts), which gathers the parts and
// applies the stages as it packs its rows. That takes in concatenations, squeeze-and-excite scales, and norms that come
// first.

namespace {

bool is_pointwise_on_images(const Graph& graph, const Op& op) {
  const ir::Type& x = graph.type(op.arg("x"));
  const Constant* weight = graph.constant(op.arg("weight"));
  const auto are_all = [&](std::string_view name, int32_t value) {
    const std::optional<std::vector<int32_t>> values = graph.ints(op.arg(name));
    return op.arg(name) == kNoValue || (values && std::ranges::count(*values, value) == std::ssize(*values));
  };
  // A sequence is left alone, since the op cannot skip padding.
  constexpr int64_t kLeastPositions = 32;
  return x.is_static() && x.shape.rank() >= 4 && x.shape[1] > 1 &&
         x.shape.count(0, x.shape.rank() - 1) >= kLeastPositions && weight != nullptr && weight->shape[0] >= 8 &&
         weight->shape.count(2, weight->shape.rank()) == 1 && are_all("groups", 1) && are_all("strides", 1) &&
         are_all("pad", 0) && op.arg("grid") == kNoValue;
}

/// What the op does to `x`, which it sets, if its other operand has one value for each channel.
std::optional<Stages> input_stages_of(const Graph& graph, const Op& op, ValueId& x) {
  const Shape& shape = graph.type(op.outputs[0]).shape;
  if (op.kind != "add" && op.kind != "mul") {
    x = op.arg("x");
    return op.kind != "fake_quantize" ? activation_of(graph, op) : std::nullopt;
  }
  for (const auto& [id, other] : both_orders(op)) {
    const ir::Type& type = graph.type(other);
    if (!is_float(type.dtype) || !type.is_static() || type.shape.rank() == 0 || type.shape.back() != shape.back() ||
        type.shape.count() != shape.back() || graph.type(id).shape != shape)
      continue;
    x = id;
    return Stages{{{op.kind == "add" ? kAdd : kMul, 1}}, other};
  }
  return std::nullopt;
}

void fuse_prologue(Graph& graph, const Op& op) {
  const auto sole_source = [&](ValueId id) {
    const bool is_as_exact =
        graph.type(id).dtype == graph.type(op.outputs[0]).dtype || graph.type(id).dtype == DType::kFp16;
    return graph.readers(id).size() == 1 && is_as_exact ? graph.producer(id) : nullptr;
  };
  ValueId x = op.arg("x");
  std::vector<Stage> stages;
  std::vector<ValueId> operands;
  while (const Op* source = sole_source(x)) {
    ValueId earlier = kNoValue;
    const std::optional<Stages> more =
        source->outputs.size() == 1 ? input_stages_of(graph, *source, earlier) : std::nullopt;
    if (!more || stages.size() + more->stages.size() > kernels::kMaxStages || !is_float(graph.type(earlier).dtype) ||
        graph.type(earlier).shape != graph.type(x).shape)
      break;
    stages.insert(stages.begin(), more->stages.begin(), more->stages.end());
    if (more->operand != kNoValue) operands.insert(operands.begin(), more->operand);
    x = earlier;
  }
  std::vector<ValueId> parts{x};
  if (const Op* concat = graph.sole_producer(x, "concat")) {
    const std::vector<ValueId>& values = concat->find_arg("values")->values;
    const auto is_fixed = [&](ValueId id) { return graph.type(id).is_static() && is_float(graph.type(id).dtype); };
    const std::optional<double> axis = graph.scalar(*concat, "axis");
    if ((axis == -1 || axis == graph.type(x).shape.rank() - 1) && graph.scalar(*concat, "interleave") == 0 &&
        std::ranges::all_of(values, is_fixed))
      parts = values;
  }
  if (parts.size() == 1 && stages.empty()) return;
  std::vector<ir::Arg> args{{"parts", parts},
                            {"input_stages", {stages.empty() ? kNoValue : add_stage_list(graph, {}, stages)}}};
  if (!operands.empty()) args.push_back({"input_operands", operands});
  for (const std::string_view name : {"weight", "bias", "stages", "stage_operands"}) {
    if (const ir::Arg* arg = op.find_arg(name)) args.push_back(*arg);
  }
  graph.replace(op, "joined_linear", std::move(args));
}

}  // namespace

void fuse_prologues(Graph& graph) {
  graph.for_each_op("nhwc_conv", [&](const Op& op) {
    if (is_pointwise_on_images(graph, op)) fuse_prologue(graph, op);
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
