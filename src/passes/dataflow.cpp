#include "passes/dataflow.h"

#include <algorithm>
#include <unordered_set>

#include "kernels/decode.h"
#include "ops/registry.h"

namespace milrun::passes {

using ir::kNoValue;
using ir::ValueId;

bool moves_or_casts(const ir::Op& op) { return ops::has_trait(op, ops::kMoves | ops::kCast); }

Dataflow::Dataflow(const ir::Function& function) : function_(function), facts_(function.values.size()) {
  add_block(function.body, false);
  for (const ir::Op* op : ops_) {
    std::vector<ValueId>& operands = operands_[op];
    ir::for_each_read(*op, [&](ValueId read) {
      for (const ValueId id : sources(read)) {
        std::vector<const ir::Op*>& readers = facts_[id].readers;
        if (!readers.empty() && readers.back() == op) continue;
        readers.push_back(op);
        operands.push_back(id);
      }
    });
  }
  for (const ValueId result : function.body.results) {
    for (const ValueId id : sources(result)) facts_[id].is_output = true;
  }
  // An op's results have higher ids than its operands. So going down the ids, the results of a value's readers are
  // judged before the value is, except around a loop.
  for (auto id = static_cast<ValueId>(facts_.size()); id-- > 0;) {
    Facts& facts = facts_[id];
    facts.is_exponent =
        !facts.is_output && !facts.readers.empty() &&
        std::ranges::all_of(facts.readers, [&](const ir::Op* reader) { return reads_as_exponent(*reader, id); });
  }
}

void Dataflow::add_block(const ir::Block& block, bool is_nested) {
  for (const ir::Op& op : block.ops) {
    for (const ir::Block& nested : op.blocks) add_block(nested, true);
    const auto equate = [&](ValueId alias, ValueId value) { facts_[alias].stands_for.push_back(value); };
    if (is_one_of(op, {"cond", "while_loop"})) {
      ir::for_each_alias(op, equate);
    } else if (is_one_of(op, {"decode", "round_to_fp16"})) {
      equate(op.outputs[0], op.arg("x"));
    } else {
      ops_.push_back(&op);
      for (const ValueId id : op.outputs)
        facts_[id] = {.producer = &op, .position = static_cast<int>(ops_.size()), .is_nested = is_nested};
    }
  }
}

std::vector<ValueId> Dataflow::sources(ValueId id) const {
  if (facts_[id].stands_for.empty()) return {id};
  std::vector<ValueId> reached{id};
  std::unordered_set<ValueId> seen{id};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const ValueId other : facts_[reached[i]].stands_for) {
      if (seen.insert(other).second) reached.push_back(other);
    }
  }
  std::erase_if(reached, [&](ValueId other) { return !facts_[other].stands_for.empty(); });
  return reached;
}

ValueId Dataflow::operand(const ir::Op& op, std::string_view param) const {
  const ValueId id = op.arg(param);
  return id == kNoValue ? kNoValue : sources(id).front();
}

ValueId Dataflow::operand_with_role(const ir::Op& op, unsigned roles) const {
  const ValueId id = ops::operand_with_role(op, roles);
  return id == kNoValue ? kNoValue : sources(id).front();
}

ValueId Dataflow::first_operand(const ir::Op& op) const {
  return operand(op, ops::find_op(op.kind)->params[0].name.text);
}

std::optional<double> Dataflow::scalar(ValueId id) const {
  const Constant* constant = function_.constant(id);
  if (constant == nullptr || constant->dtype == DType::kString || constant->shape.count() != 1) return std::nullopt;
  float number = 0;
  kernels::decode_floats(*constant, 0, 1, &number);
  return number;
}

bool Dataflow::reads_as_exponent(const ir::Op& reader, ValueId id) const {
  if (is_one_of(reader, {"shape", "equal"}) || ops::operand_with_role(reader, ops::kExponent) != kNoValue) return true;
  if (operand_with_role(reader, ops::kMask) == id) return true;
  // These build a mask or combine it with scores, so the answer is that for their results.
  const bool passes_on =
      moves_or_casts(reader) || is_one_of(reader, {"add", "sub", "mul", "select", "fill", "fill_like", "band_part",
                                                   "maximum", "minimum", "clip", "reduce_max"});
  return passes_on && std::ranges::all_of(reader.outputs, [&](ValueId result) { return is_exponent(result); });
}

}  // namespace milrun::passes
