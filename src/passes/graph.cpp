#include "passes/graph.h"

#include <algorithm>

#include "kernels/decode.h"

namespace milrun::passes {
namespace {

std::vector<ValueId> reads_of(const Op& op) {
  std::vector<ValueId> reads;
  ir::for_each_read(op, [&](ValueId id) { reads.push_back(id); });
  return reads;
}

void rename_reads(Op& op, ValueId from, ValueId to) {
  for (ir::Arg& arg : op.args) std::ranges::replace(arg.values, from, to);
  for (ir::Block& block : op.blocks) {
    for (Op& nested : block.ops) rename_reads(nested, from, to);
    std::ranges::replace(block.results, from, to);
  }
}

std::vector<ir::Arg> without_absent(std::vector<ir::Arg> args) {
  std::erase_if(args, [](const ir::Arg& arg) { return arg.values.empty() || arg.values.front() == kNoValue; });
  return args;
}

}  // namespace

bool has_side_effects(const Op& op) {
  if (op.blocks.empty()) return op.outputs.empty();
  return std::ranges::any_of(op.blocks,
                             [](const ir::Block& block) { return std::ranges::any_of(block.ops, has_side_effects); });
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
    positions_.emplace(&*position, position);
    link(*position);
    defined.insert(defined.end(), position->outputs.begin(), position->outputs.end());
  }
  block.ops.clear();
  for (const ValueId id : block.results) links_[id].readers.push_back(nullptr);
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
  positions_ = {};
}

void Graph::link(Op& op) {
  ir::for_each_read(op, [&](ValueId id) { links_[id].readers.push_back(&op); });
  for (const ValueId id : op.outputs) links_[id].producer = &op;
}

void Graph::drop_reader(ValueId id, const Op& reader) {
  std::vector<const Op*>& readers = links_[id].readers;
  *std::find(readers.rbegin(), readers.rend(), &reader) = readers.back();
  readers.pop_back();
}

void Graph::unlink(const Op& reader, const std::vector<ValueId>& reads) {
  for (const ValueId id : reads) drop_reader(id, reader);
  remove_unneeded(reads);
}

void Graph::remove_unneeded(std::vector<ValueId> candidates) {
  while (!candidates.empty()) {
    Op* op = links_[candidates.back()].producer;
    candidates.pop_back();
    if (op == nullptr || has_side_effects(*op)) continue;
    if (!std::ranges::all_of(op->outputs, [&](ValueId id) { return readers(id).empty(); })) continue;
    ir::for_each_read(*op, [&](ValueId id) {
      drop_reader(id, *op);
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

std::vector<const Op*> Graph::ops_between(const Op& first, const Op& last) const {
  std::vector<const Op*> between;
  for (auto op = std::next(positions_.at(&first)); op != ops_.end() && &*op != &last; ++op) {
    if (!op->kind.empty()) between.push_back(&*op);
  }
  return between;
}

std::optional<double> Graph::scalar(ValueId id) const {
  const Constant* value = constant(id);
  if (value == nullptr || value->dtype == DType::kString || value->shape.count() != 1) return std::nullopt;
  Word word = 0;
  kernels::decode(*value, 0, 1, &word);
  return is_float(value->dtype) ? double{std::bit_cast<float>(word)} : std::bit_cast<int32_t>(word);
}

std::optional<double> Graph::scalar(const Op& op, std::string_view name, double fallback) const {
  const ValueId id = op.arg(name);
  return id == kNoValue ? fallback : scalar(id);
}

std::optional<std::vector<int32_t>> Graph::ints(ValueId id) const {
  const Constant* value = constant(id);
  if (value == nullptr || !(is_integer(value->dtype) || value->dtype == DType::kBool)) return std::nullopt;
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
  const auto position = ops_.insert(positions_.at(&anchor),
                                    Op{std::move(kind), without_absent(std::move(args)), {result}, {}, anchor.line});
  positions_.emplace(&*position, position);
  link(*position);
  return result;
}

void Graph::replace(const Op& op, std::string kind, std::vector<ir::Arg> args) {
  Op& target = *positions_.at(&op);
  const std::vector<ValueId> old_reads = reads_of(op);
  target.kind = std::move(kind);
  target.args = without_absent(std::move(args));
  link(target);
  unlink(op, old_reads);
}

void Graph::set_arg(const Op& op, std::string_view name, ValueId value) {
  Op changed{op.kind, op.args};
  changed.set_arg(name, value);
  replace(op, std::move(changed.kind), std::move(changed.args));
}

void Graph::forward(ValueId from, ValueId to) {
  if (from == to) return;
  for (const Op* reader : std::exchange(links_[from].readers, {})) {
    if (reader != nullptr) {
      rename_reads(*positions_.at(reader), from, to);
    } else {
      std::ranges::replace(block_->results, from, to);
    }
    links_[to].readers.push_back(reader);
  }
  remove_unneeded({from});
}

void Graph::fold(ValueId id, ConstantPtr words) {
  const ValueId folded = add_constant(std::move(words));
  function_.values[folded].type.dtype = type(id).dtype;
  function_.values[folded].name = function_.values[id].name;
  forward(id, folded);
}

void Graph::remove(const Op& op) {
  for (const ValueId id : op.outputs) links_[id].producer = nullptr;
  positions_.at(&op)->kind.clear();
  unlink(op, reads_of(op));
}

}  // namespace milrun::passes
