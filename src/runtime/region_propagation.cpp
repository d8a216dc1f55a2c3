#include "runtime/region_propagation.h"

#include <algorithm>
#include <limits>

namespace milrun::runtime {
namespace {

using ops::Bound;
using ops::Box;
using RegionKind = ops::StepRegion::Kind;

/// Kept with a constant, so that it is read only once.
struct ConstantBound {
  Bound bound;
};

}  // namespace

RegionPropagation::RegionPropagation(const Prologue& prologue, const ops::Operand* table)
    : prologue_(prologue),
      steps_(prologue.plan.body.steps),
      table_(table),
      wanted_(prologue.producers.size()),
      read_boxes_(prologue.plan.function.body.results.size()),
      regions_(prologue.entries.size()) {}

bool RegionPropagation::propagate(std::span<const Unread> unread, bool may_drop_keys_on_a_bound) {
  may_bound_keys = may_drop_keys_on_a_bound;
  double work = 0;
  double saved = 0;
  try {
    start(unread);
    for (position_ = static_cast<int>(regions_.size()) - 1; position_ >= 0; --position_) {
      if (prologue_.entries[position_].runs_ahead) continue;
      apply_region_rule();
      const Step& step = steps_[position_];
      if (step.op->outputs.empty() || step.def().view != nullptr || step.is_shape_only) continue;
      const double whole = prologue_.work_of(position_, table_);
      work += whole;
      saved += whole * (1 - regions_[position_].share_of(table_[step.op->outputs[0]]));
    }
  } catch (const Error&) {
    // The call is going to fail, such as on a slice out of range. The step at fault reports it, with its place.
    return false;
  }
  // Boxes that are not dense have to be copied, which can cost about this much.
  constexpr double kLeastSaving = 1.0 / 32;
  return saved > kLeastSaving * work;
}

void RegionPropagation::start(std::span<const Unread> unread) {
  const ir::Block& body = prologue_.plan.function.body;
  clear_memos();
  bounds_.clear();
  for (const ir::ValueId id : body.params)
    wanted_[id] = table_[id].state != nullptr ? box_that_is_read(table_[id].shape, unread, true, id) : Box();
  for (size_t position = 0; position < regions_.size(); ++position) {
    for (const ir::ValueId id : body.ops[position].outputs) wanted_[id].is_empty = true;
  }
  for (size_t i = 0; i < body.results.size(); ++i) {
    const ir::ValueId id = body.results[i];
    if (prologue_.producers[id] >= 0)
      wanted_[id].join(read_boxes_[i].emplace(box_that_is_read(table_[id].shape, unread, false, i)));
  }
  for (size_t position = regions_.size(); position < body.ops.size(); ++position)
    ir::for_each_read(body.ops[position], [&](ir::ValueId id) { want_whole(id); });
}

void RegionPropagation::want_whole(ir::ValueId id) {
  const ops::Operand& value = table_[id];
  if (value.constant == nullptr && value.shape.is_static()) wanted_[id] = Box::whole(value.shape);
}

void RegionPropagation::apply_region_rule() {
  const Step& step = steps_[position_];
  const std::vector<ir::ValueId>& outputs = step.op->outputs;
  ops::StepRegion& region = regions_[position_];
  region.operands.clear();
  const bool is_wanted = step.def().has(ops::kWritesState | ops::kRandom) ||
                         std::ranges::any_of(outputs, [&](ir::ValueId id) { return !wanted_[id].is_empty; });
  region.kind = is_wanted ? RegionKind::kWhole : RegionKind::kSkipped;
  const ops::RegionRule rule = step.def().properties.regions;
  if (is_wanted) {
    const ops::Call call(step.binding, table_, {});
    rule({.call = call, .results = {table_, outputs}, .analysis = *this, .region = region});
  }
  if (region.kind == RegionKind::kSkipped) return;

  std::erase_if(region.operands, [&](const ops::OperandRegion& operand) {
    return operand.valid.covers(table_[step.binding.operands[operand.slot]].shape);
  });
  if (region.kind == RegionKind::kNarrowed && region.operands.empty() &&
      (outputs.empty() || region.result.covers(table_[outputs[0]].shape)))
    region.kind = RegionKind::kWhole;
  step.for_each_element_read([&](size_t slot) {
    const ir::ValueId id = step.binding.operands[slot];
    const ops::Operand& value = table_[id];
    if (value.data != nullptr || (value.state != nullptr && rule != ops::needs_everything)) return;
    const auto operand = std::ranges::find(region.operands, slot, &ops::OperandRegion::slot);
    operand == region.operands.end() ? want_whole(id) : wanted_[id].join(operand->valid);
  });
}

Bound RegionPropagation::bound(const ops::Operand& value) {
  if (bounds_.empty()) bound_deferred_values();
  std::optional<Bound>& known = bounds_[id_of(value)];
  if (!known) known = measure(value);
  return *known;
}

void RegionPropagation::bound_deferred_values() {
  bounds_.resize(wanted_.size());
  const auto is_float_value = [&](ir::ValueId id) { return table_[id].is_float(); };
  for (size_t position = 0; position < regions_.size(); ++position) {
    if (prologue_.entries[position].runs_ahead) continue;
    const Step& step = steps_[position];
    const bool writes_state = step.def().has(ops::kWritesState);
    const bool has_floats =
        writes_state || (!step.is_shape_only && std::ranges::any_of(step.op->outputs, is_float_value));
    const Bound bound = has_floats ? step.def().properties.bound({step.binding, table_, {}}, *this) : Bound::kFinite;
    for (const ir::ValueId id : step.op->outputs) bounds_[id] = is_float_value(id) ? bound : Bound::kFinite;
    if (writes_state) bounds_[step.binding.operands[0]] = bound;
  }
}

/// For a value that has its elements.
Bound RegionPropagation::measure(const ops::Operand& value) const {
  // An input this large, as uninitialised padding may be, could overflow fp32 in a sum of squares.
  constexpr float kHugeInput = 0x1p50F;
  if (!value.is_float()) return Bound::kFinite;
  if (value.state != nullptr) return value.state->is_finite() ? Bound::kFinite : Bound::kNone;
  if (const Constant* constant = value.constant) {
    const auto read = [&] { return ConstantBound{ops::measure_bound(*constant, 0, constant->shape.count())}; };
    return constant->derived.get<ConstantBound>(read).bound;
  }
  return prologue_.producers[id_of(value)] < 0 ? ops::measure_bound(value, kHugeInput) : ops::measure_bound(value);
}

const Step* RegionPropagation::deferred_step(const ops::Operand& value) const {
  const int position = prologue_.producers[id_of(value)];
  return position < 0 || prologue_.entries[position].runs_ahead ? nullptr : &steps_[position];
}

std::optional<ops::Call> RegionPropagation::deferred_producer(const ops::Operand& value) {
  const Step* step = deferred_step(value);
  if (step == nullptr) return std::nullopt;
  return ops::Call(step->binding, table_, {});
}

ops::NormBound RegionPropagation::apply_norm_rule(const Step& step, const ops::Vectors& vectors,
                                                  double earlier_writes) {
  const ops::NormRule rule = step.def().properties.norm;
  if (rule == nullptr) return {};
  const ops::Call call(step.binding, table_, {});
  return rule({.call = call,
               .results = {table_, step.op->outputs},
               .analysis = *this,
               .vectors = vectors,
               .earlier_writes = earlier_writes});
}

double RegionPropagation::max_norm(const ops::Vectors& vectors) {
  ops::NormBound total{.factor = 1, .source = vectors};
  while (total.source) {
    const Step* step = deferred_step(*total.source->tensor);
    const ops::NormBound own = step != nullptr ? apply_norm_rule(*step, *total.source, 0) : ops::NormBound();
    total = {.factor = total.factor * own.factor, .source = own.source};
  }
  return total.factor;
}

double RegionPropagation::max_norm_of_writes(const ops::Operand& state) {
  const ops::Vectors rows = ops::Vectors::rows_of(state, state.shape.back());
  double norm = 0;
  for (const int position : prologue_.state_writers) {
    const Step& step = steps_[position];
    if (position > position_ || step.binding.operands[0] != id_of(state)) continue;
    norm = apply_norm_rule(step, rows, norm).factor;
    if (!std::isfinite(norm)) break;
  }
  return norm;
}

}  // namespace milrun::runtime
