// The table of rules, and those of the ops that move elements or work along lines.
#include "runtime/padding/rules.h"

#include <algorithm>

#include "ops/axes.h"
#include "runtime/padding/local_step.h"

namespace milrun::runtime {
namespace {

void cut_view(const Cutting& c) {
  const Shape& source = c.table[c.step.binding.operands[0]].shape;
  Part read;
  bool keeps_order = false;
  for (size_t i = 0; i < c.step.op->outputs.size(); ++i) {
    const ir::ValueId id = c.step.op->outputs[i];
    if (c.parts[id].is_empty) continue;
    // A reshape or a transpose, whole.
    if (c.table[id].count() == source.count() && c.parts[id].covers(source)) return;
    const std::optional<TensorRef> view = view_of_dense(c.step, c.table, i);
    if (!view) return;
    read.join(source_of(c.parts[id], *view, source));
    keeps_order = c.step.op->outputs.size() == 1 && view->is_dense() && view->count() == source.count();
  }
  c.cut.kind = keeps_order ? Cut::Kind::kReshape : Cut::Kind::kView;
  c.cut.result = read;
  c.need(0, read, read);
}

/// For an op that mixes the elements of 'x' along `axes` alone, and keeps those axes or drops them all.
void cut_lines(const Cutting& c, kernels::Axes axes) {
  const Shape& x = c.call.shape("x");
  const bool keeps_axes = c.result().rank() == x.rank();
  Part read = Part::whole(x);
  Part result = Part::whole(c.result().shape);
  for (int axis = 0, at = 0; axis < x.rank(); at += keeps_axes || !axes[axis] ? 1 : 0, ++axis) {
    if (axes[axis]) continue;
    read.set(axis, c.wanted().begin[at], c.wanted().end[at]);
    result.set(at, read.begin[axis], read.end[axis]);
  }
  if (read.is_empty) return;
  c.compute(result);
  c.need("x", read);
}

void cut_over_axes(const Cutting& c) { cut_lines(c, ops::axes_of(c.call, c.call.shape("x").rank())); }

template <int kDefault>
void cut_over_axis(const Cutting& c) {
  if (const int rank = c.call.shape("x").rank(); rank > 0) cut_lines(c, 1U << c.call.axis("axis", rank, kDefault));
}

void cut_rotary(const Cutting& c) {
  const Part result = Part(c.wanted()).set(c.result().rank() - 1, 0, c.result().shape.back());
  c.compute(result);
  for (const ops::Key key : {ops::Key("x"), ops::Key("cos"), ops::Key("sin")}) {
    const Shape& shape = c.call.shape(key);
    c.need(key, project(result, shape).set(shape.rank() - 1, 0, shape.back()));
  }
}

void cut_concat(const Cutting& c) {
  const ops::Operands values = c.call.tensors("values");
  if (values[0].rank() == 0 || c.call.flag("interleave")) return;
  const int axis = c.call.axis("axis", values[0].rank(), 0);
  const Part& wanted = c.wanted();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i].count() == 0) return;
  }
  c.compute(Part(wanted).set(axis, 0, c.result().shape[axis]));
  int64_t first = 0;
  for (size_t i = 0; i < values.size(); first += values[i++].shape[axis]) {
    const Part given = Part(wanted).set(axis, 0, values[i].shape[axis]);
    c.need(c.slot("values") + i, given, Part(given).clip(axis, wanted.begin[axis] - first, wanted.end[axis] - first));
  }
}

void cut_pad(const Cutting& c) {
  const Shape& x = c.call.shape("x");
  if (x.count() == 0) return;
  const std::span<const int32_t> pads = c.call.ints("pad");
  const bool repeats_x = c.call.choice("mode", {"constant", "reflect", "replicate"}) != 0;
  Part result = c.wanted();
  Part given = result;
  Part real = result;
  for (size_t i = 0; i < pads.size(); i += 2) {
    if (pads[i] == 0 && pads[i + 1] == 0) continue;
    const int axis = x.rank() - static_cast<int>((pads.size() - i) / 2);
    real.set(axis, 0, x[axis]);
    if (!repeats_x) real.clip(axis, result.begin[axis] - pads[i], result.end[axis] - pads[i]);
    given.set(axis, 0, x[axis]);
    result.set(axis, 0, c.result().shape[axis]);
  }
  c.compute(result);
  c.need("x", given, real);
}

void cut_gather(const Cutting& c) {
  const ops::Operand& x = c.call.tensor("x");
  const ops::Operand& indices = c.call.tensor("indices");
  if (c.call.integer("batch_dims", 0) != 0 || x.count() == 0) return;
  const int axis = c.call.axis("axis", x.rank(), 0);
  Part result = Part::whole(c.result().shape);
  Part picked = Part::whole(indices.shape);
  for (int i = 0; i < indices.rank(); ++i) {
    picked.set(i, c.wanted().begin[axis + i], c.wanted().end[axis + i]);
    result.set(axis + i, picked.begin[i], picked.end[i]);
  }
  c.compute(result);
  c.need("indices", picked);
  if (x.data != nullptr || x.constant != nullptr || indices.data == nullptr) return;
  const auto [least, most] = std::ranges::minmax(c.call.ints(indices));
  if (least >= 0) c.need("x", Part::whole(x.shape), Part::whole(x.shape).clip(axis, least, int64_t{most} + 1));
}

void cut_read_state_window(const Cutting& c) {
  c.compute(c.wanted());
  c.need("window", c.wanted());
}

}  // namespace

size_t slot_of(const Step& step, ops::Key key) {
  const auto params = step.binding.def->params;
  const auto found = std::ranges::find(params, key.hash, [](const ops::Param& param) { return param.key.hash; });
  return step.binding.starts[found - params.begin()];
}

void Cutting::compute(const Part& part) const {
  cut.kind = Cut::Kind::kPart;
  cut.result = part;
}

Rule rule_of(const ops::OpDef& def) {
  static constexpr std::pair<std::string_view, Rule> kRules[] = {
      {"add_to_state_slots", cut_add_to_state_slots},
      {"attention", cut_attention},
      {"concat", cut_concat},
      {"conv", cut_conv},
      {"cumsum", cut_over_axis<0>},
      {"fused_elementwise", cut_elementwise},
      {"fused_conv", cut_conv},
      {"fused_linear", cut_linear},
      {"gather", cut_gather},
      {"layer_norm", cut_over_axes},
      {"linear", cut_linear},
      {"matmul", cut_matmul},
      {"pad", cut_pad},
      {"read_state", cut_read_state},
      {"read_state_window", cut_read_state_window},
      {"reduce_argmax", cut_over_axis<-1>},
      {"reduce_argmin", cut_over_axis<-1>},
      {"rms_norm", cut_over_axes},
      {"rotary", cut_rotary},
      {"scale_state_rows", cut_scale_state_rows},
      {"scaled_dot_product_attention", cut_attention},
      {"softmax", cut_over_axis<-1>},
      {"state_window", cut_read_state},
      {"write_state", cut_write_state},
      {"write_state_slice", cut_write_state_slice},
  };
  const auto* found = std::ranges::find(kRules, def.name, &std::pair<std::string_view, Rule>::first);
  if (found != std::end(kRules)) return found->second;
  if (def.name.starts_with("reduce_")) return cut_over_axes;
  if (def.lower != nullptr) return cut_elementwise;
  return def.view != nullptr ? cut_view : nullptr;
}

void for_each_element_read(const Step& step, FunctionRef<void(size_t)> visit) {
  const auto params = step.binding.def->params;
  for (size_t i = step.is_shape_only ? 1 : 0; i < params.size(); ++i) {
    if ((params[i].flags & ops::kShapeOnly) != 0) continue;
    for (int slot = step.binding.starts[i]; slot < step.binding.starts[i + 1]; ++slot) visit(slot);
  }
}

std::optional<TensorRef> view_of_dense(const Step& step, const ops::Operand* table, size_t result) {
  thread_local LocalStep local;
  local.take(step, table);
  ops::Operand& source = local.operand(0);
  source.data = nullptr;
  source.strides = dense_strides(source.shape);
  if (!step.binding.def->view(local.call({}), local.results())) return std::nullopt;
  return local.results()[result];
}

}  // namespace milrun::runtime
