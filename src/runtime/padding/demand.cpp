#include "runtime/padding/demand.h"

#include <algorithm>

namespace milrun::runtime {
namespace {

/// The box that is left when the regions of one output or state are cut from its ends.
Part without(const Shape& shape, std::span<const Unread> unread, bool is_state, size_t index) {
  Part part = Part::whole(shape);
  for (Part before; !(before == part);) {
    before = part;
    for (const Unread& entry : unread) {
      const Region& region = *entry.region;
      const int rank = std::max(shape.rank(), 1);
      if (entry.is_state != is_state || entry.index != index || region.axis < -rank || region.axis >= rank) continue;
      const int axis = normalize_axis(region.axis, rank);
      const int64_t size = shape.rank() == 0 ? 1 : shape[axis];
      const int64_t begin = region.begin < 0 ? region.begin + size : region.begin;
      const int64_t end = region.end < 0 ? region.end + size : region.end;
      if (begin <= 0 && end >= size) return {};
      if (shape.rank() == 0 || begin >= end) continue;
      if (begin <= part.begin[axis]) part.clip(axis, end, size);
      if (end >= part.end[axis]) part.clip(axis, 0, begin);
    }
  }
  return part;
}

}  // namespace

Demand::Demand(const Outline& outline, const ops::Operand* table)
    : outline_(outline),
      table_(table),
      parts_(outline.producers.size()),
      read_parts_(outline.plan.function.body.results.size()),
      is_read_whole_(read_parts_.size()),
      cuts_(outline.entries.size()),
      finiteness_(outline, table),
      bounds_(outline, table) {}

void Demand::need_whole(ir::ValueId id) {
  const ops::Operand& operand = table_[id];
  if (operand.constant == nullptr && operand.shape.is_static()) parts_[id] = Part::whole(operand.shape);
}

void Demand::start(size_t steps, std::span<const Unread> unread) {
  const ir::Block& body = outline_.plan.function.body;
  masks_.forget();
  finiteness_.start(steps);
  bounds_.forget();
  for (const ir::ValueId id : body.params)
    parts_[id] = table_[id].state != nullptr ? without(table_[id].shape, unread, true, id) : Part();
  for (size_t position = 0; position < steps; ++position) {
    for (const ir::ValueId id : body.ops[position].outputs) parts_[id].is_empty = true;
  }
  for (size_t i = 0; i < body.results.size(); ++i) {
    const ir::ValueId id = body.results[i];
    is_read_whole_[i] = static_cast<char>(outline_.producers[id] < 0 || outline_.producers[id] >= steps);
    if (is_read_whole_[i] == 0) parts_[id].join(read_parts_[i] = without(table_[id].shape, unread, false, i));
  }
  for (size_t position = steps; position < body.ops.size(); ++position)
    ir::for_each_read(body.ops[position], [&](ir::ValueId id) { need_whole(id); });
}

void Demand::cut_step(int position, KeyBounds* bounds) {
  const Step& step = outline_.plan.body.steps[position];
  const std::vector<ir::ValueId>& outputs = step.op->outputs;
  Cut& cut = cuts_[position];
  cut.needs.clear();
  const bool is_wanted = outputs.empty() || step.binding.def->random ||
                         std::ranges::any_of(outputs, [&](ir::ValueId id) { return !parts_[id].is_empty; });
  cut.kind = is_wanted ? Cut::Kind::kWhole : Cut::Kind::kNothing;
  const Rule rule = outline_.entries[position].rule;
  if (is_wanted && rule != nullptr)
    rule({step, position, ops::Call(step.binding, table_, {}), table_, parts_, masks_, finiteness_, bounds, cut});
  if (cut.kind == Cut::Kind::kNothing) return;

  std::erase_if(cut.needs,
                [&](const Need& need) { return need.real.covers(table_[step.binding.operands[need.slot]].shape); });
  if (cut.kind == Cut::Kind::kPart && cut.needs.empty() &&
      (outputs.empty() || cut.result.covers(table_[outputs[0]].shape)))
    cut.kind = Cut::Kind::kWhole;
  for_each_element_read(step, [&](size_t slot) {
    const ir::ValueId id = step.binding.operands[slot];
    const ops::Operand& operand = table_[id];
    if (operand.data != nullptr || (operand.state != nullptr && rule != nullptr)) return;
    const auto need = std::ranges::find(cut.needs, slot, &Need::slot);
    if (need == cut.needs.end()) return need_whole(id);
    parts_[id].join(need->real);
  });
}

bool Demand::find(size_t steps, const Reading& reading) {
  double work = 0;
  double saved = 0;
  try {
    start(steps, reading.unread);
    for (int position = static_cast<int>(steps) - 1; position >= 0; --position) {
      const Outline::Entry& entry = outline_.entries[position];
      if (entry.is_early) continue;
      cut_step(position, reading.may_bound_keys ? &bounds_ : nullptr);
      const Step& step = outline_.plan.body.steps[position];
      const Cut& cut = cuts_[position];
      if (step.op->outputs.empty() || step.binding.def->view != nullptr || step.is_shape_only) continue;
      const int64_t count = table_[step.op->outputs[0]].count();
      const int64_t done = cut.kind == Cut::Kind::kNothing ? 0
                           : cut.kind == Cut::Kind::kWhole ? count
                                                           : cut.result.count();
      work += static_cast<double>(count) * static_cast<double>(entry.depth);
      saved += static_cast<double>(count - done) * static_cast<double>(entry.depth);
    }
  } catch (const ops::NotYetKnown&) {
    return false;
  } catch (const Error&) {
    // The step reports it, with its place, when it runs.
    return false;
  }
  // Parts that are not dense have to be copied, which can cost about this much.
  constexpr double kLeastSaving = 1.0 / 32;
  return saved > kLeastSaving * work;
}

}  // namespace milrun::runtime
