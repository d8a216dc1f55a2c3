#include "passes/graph.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "kernels/decode.h"
#include "ops/registry.h"

namespace milrun::passes {
namespace {

/// Visits each place where the op or its blocks name a value that they read.
void for_each_slot(Op& op, FunctionRef<void(ValueId&)> visit) {
  for (ir::Arg& arg : op.args) std::ranges::for_each(arg.values, visit);
  for (ir::Block& block : op.blocks) {
    for (Op& nested : block.ops) for_each_slot(nested, visit);
    std::ranges::for_each(block.results, visit);
  }
}

std::vector<ir::Arg> without_absent(std::vector<ir::Arg> args) {
  std::erase_if(args, [](const ir::Arg& arg) { return arg.values.empty() || arg.values.front() == kNoValue; });
  return args;
}

/// Whether an op writes state, itself or in its blocks.
bool has_side_effects(const Op& op) {
  if (op.blocks.empty()) return op.outputs.empty();
  return std::ranges::any_of(op.blocks,
                             [](const ir::Block& block) { return std::ranges::any_of(block.ops, has_side_effects); });
}

}  // namespace

void Readers::add(const Op* op, ValueId* slot) {
  if (positions_) positions_->emplace(slot, slots_.size());
  ops_.push_back(op);
  slots_.push_back(slot);
}

void Readers::drop(ValueId* slot) {
  constexpr size_t kMostSearched = 256;
  if (!positions_ && slots_.size() > kMostSearched) {
    positions_ = std::make_unique<std::unordered_map<const ValueId*, size_t>>();
    for (size_t i = 0; i < slots_.size(); ++i) positions_->emplace(slots_[i], i);
  }
  const size_t position = positions_ ? positions_->at(slot) : std::ranges::find(slots_, slot) - slots_.begin();
  if (positions_) {
    (*positions_)[slots_.back()] = position;
    positions_->erase(slot);
  }
  ops_[position] = ops_.back();
  slots_[position] = slots_.back();
  ops_.pop_back();
  slots_.pop_back();
}

void Graph::edit_blocks(ir::Function& function, std::string_view source, FunctionRef<void(Graph&)> edit) {
  Graph(function, source).edit_block(function.body, edit);
}

void Graph::edit_block(ir::Block& block, FunctionRef<void(Graph&)> edit) {
  for (Op& op : block.ops) {
    for (ir::Block& nested : op.blocks) edit_block(nested, edit);
  }
  open(block);
  edit(*this);
  close();
}

void Graph::open(ir::Block& block) {
  block_ = &block;
  links_.resize(function_.values.size());
  std::vector<ValueId> defined;
  for (Op& op : block.ops) {
    const auto position = ops_.insert(ops_.end(), std::move(op));
    link(position, 2 * ops_.size() - 1);
    defined.insert(defined.end(), position->outputs.begin(), position->outputs.end());
  }
  block.ops.clear();
  for (ValueId& id : block.results) links_[id].readers.add(nullptr, &id);
  remove_unneeded(std::move(defined));
}

void Graph::close() {
  for (Op& op : ops_) {
    if (op.kind.empty()) continue;
    ir::for_each_read(op, [&](ValueId id) { links_[id] = {}; });
    for (const ValueId id : op.outputs) links_[id] = {};
    block_->ops.push_back(std::move(op));
  }
  for (const ValueId id : block_->results) links_[id] = {};
  ops_.clear();
  places_ = decltype(places_)();
  writes_ = decltype(writes_)();
}

void Graph::link(std::list<Op>::iterator position, size_t order) {
  Op& op = *position;
  const Place& place = places_[&op] = {position, order, has_side_effects(op)};
  if (place.has_side_effects) writes_[op.blocks.empty() ? op.arg("input") : kNoValue].push_back(order);
  for_each_slot(op, [&](ValueId& id) { links_[id].readers.add(&op, &id); });
  for (const ValueId id : op.outputs) links_[id].producer = &op;
}

bool Graph::is_needed(const Op& op) {
  if (op.outputs.size() == 1 && op.blocks.empty()) return !readers(op.outputs[0]).empty();
  Place& place = places_.at(&op);
  if (place.has_side_effects) return true;
  for (size_t left = op.outputs.size(); left > 0; --left, ++place.output_in_use) {
    if (!readers(op.outputs[place.output_in_use % op.outputs.size()]).empty()) return true;
  }
  return false;
}

void Graph::remove_unneeded(std::vector<ValueId> candidates) {
  while (!candidates.empty()) {
    Op* op = links_[candidates.back()].producer;
    candidates.pop_back();
    if (op == nullptr || is_needed(*op)) continue;
    for_each_slot(*op, [&](ValueId& id) {
      links_[id].readers.drop(&id);
      candidates.push_back(id);
    });
    for (const ValueId id : op->outputs) links_[id].producer = nullptr;
    op->kind.clear();
  }
}

void Graph::visit_live(const Op& op, FunctionRef<void(const Op&)> visit) const {
  if (op.kind.empty()) return;
  try {
    visit(op);
  } catch (const Error& error) {
    rethrow_at(ir::place_of(op, function_, source_), error);
  }
}

void Graph::for_each_op(FunctionRef<void(const Op&)> visit) {
  for (const Op& op : ops_) visit_live(op, visit);
}

void Graph::for_each_op(std::string_view kind, FunctionRef<void(const Op&)> visit) {
  for (const Op& op : ops_) {
    if (op.kind == kind) visit_live(op, visit);
  }
}

void Graph::for_each_op_backwards(FunctionRef<void(const Op&)> visit) {
  std::vector<const Op*> order;
  for (const Op& op : ops_) order.push_back(&op);
  std::for_each(order.rbegin(), order.rend(), [&](const Op* op) { visit_live(*op, visit); });
}

const Op* Graph::producer(ValueId id) const { return id == kNoValue ? nullptr : links_[id].producer; }

const Op* Graph::producer(ValueId id, std::string_view kind) const {
  const Op* op = producer(id);
  return op != nullptr && op->kind == kind ? op : nullptr;
}

const Op* Graph::sole_producer(ValueId id, std::string_view kind) const {
  const Op* op = producer(id, kind);
  return op != nullptr && readers(id).size() == 1 ? op : nullptr;
}

bool Graph::is_unchanged_between(ValueId state, const Op& first, const Op& last) const {
  const auto has_write = [&](ValueId written) {
    const auto writes = writes_.find(written);
    if (writes == writes_.end()) return false;
    const auto next = std::ranges::upper_bound(writes->second, places_.at(&first).order);
    return next != writes->second.end() && *next < places_.at(&last).order;
  };
  return !has_write(state) && !has_write(kNoValue);
}

std::optional<double> Graph::scalar(ValueId id) const {
  const Constant* value = constant(id);
  if (value == nullptr || value->dtype == DType::kString || value->shape.count() != 1) return std::nullopt;
  Word word = 0;
  kernels::decode(*value, 0, 1, &word);
  return is_float(value->dtype) ? double{std::bit_cast<float>(word)} : std::bit_cast<int32_t>(word);
}

std::optional<double> Graph::scalar(const Op& op, std::string_view name) const {
  const ValueId id = op.arg(name);
  if (id != kNoValue) return scalar(id);
  const ops::Param& param = *ops::find_op(op.kind)->find_param(name);
  // A flag without a default is false, as in Call::flag.
  return param.has(ops::kBool) ? param.default_value.value_or(0) : param.default_value;
}

std::optional<std::vector<int32_t>> Graph::ints(ValueId id) const {
  const Constant* value = constant(id);
  if (value == nullptr || !(is_integer(value->dtype) || value->dtype == DType::kBool)) return std::nullopt;
  check_allocation(checked_mul(value->shape.count(), sizeof(int32_t)));
  std::vector<int32_t> values(value->shape.count());
  kernels::decode(*value, 0, std::ssize(values), values.data());
  return values;
}

std::optional<std::string_view> Graph::text(ValueId id) const {
  const Strings* strings = constant(id) != nullptr ? constant(id)->as<Strings>() : nullptr;
  if (strings == nullptr || strings->values.size() != 1) return std::nullopt;
  return strings->values.front();
}

ValueId Graph::add_constant(ConstantPtr constant) {
  links_.emplace_back();
  return function_.add_constant(std::move(constant));
}

ValueId Graph::add_op(const Op& anchor, std::string kind, std::vector<ir::Arg> args, ir::Type type) {
  links_.emplace_back();
  const ValueId result =
      function_.add_value(anchor.outputs.empty() ? "" : function_.values[anchor.outputs.front()].name, type);
  const Place& place = places_.at(&anchor);
  link(ops_.insert(place.position, Op{std::move(kind), without_absent(std::move(args)), {result}, {}, anchor.line}),
       place.order / 2 * 2);
  return result;
}

void Graph::replace(const Op& op, std::string kind, std::vector<ir::Arg> args) {
  Op& target = *places_.at(&op).position;
  target.kind = std::move(kind);
  std::vector<ir::Arg> old_args = std::exchange(target.args, without_absent(std::move(args)));
  for (ir::Arg& arg : target.args) {
    for (ValueId& id : arg.values) links_[id].readers.add(&op, &id);
  }
  std::vector<ValueId> old_reads;
  for (ir::Arg& arg : old_args) {
    for (ValueId& id : arg.values) links_[old_reads.emplace_back(id)].readers.drop(&id);
  }
  remove_unneeded(std::move(old_reads));
}

void Graph::set_arg(const Op& op, std::string_view name, ValueId value) {
  Op changed{op.kind, op.args};
  changed.set_arg(name, value);
  replace(op, std::move(changed.kind), std::move(changed.args));
}

void Graph::forward(ValueId from, ValueId to) {
  if (from == to) return;
  const Readers moved = std::exchange(links_[from].readers, {});
  for (size_t i = 0; i < moved.ops().size(); ++i) {
    *moved.slots()[i] = to;
    links_[to].readers.add(moved.ops()[i], moved.slots()[i]);
  }
  remove_unneeded({from});
}

void Graph::fold(ValueId id, ConstantPtr constant) {
  const ValueId folded = add_constant(std::move(constant));
  function_.values[folded].type.dtype = type(id).dtype;
  function_.values[folded].name = function_.values[id].name;
  forward(id, folded);
}

}  // namespace milrun::passes
