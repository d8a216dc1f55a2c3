#include "passes/value_graph.h"

#include <algorithm>

#include "ops/registry.h"

namespace milrun::passes {
namespace {

using ir::ValueId;

bool is_selection(const ir::Op& op, const ir::Function& function) {
  if (ops::has_trait(op, ops::kCast)) {
    return function.type(op.outputs[0]).dtype != DType::kFp16 || function.type(op.arg("x")).dtype == DType::kFp16;
  }
  if (ops::has_trait(op, ops::kScatter)) {
    const Constant* mode = function.constant(op.arg("mode"));
    return mode != nullptr && mode->as<Strings>() != nullptr &&
           mode->as<Strings>()->values == std::vector<std::string>{"update"};
  }
  return ops::has_trait(op, ops::kMoves | ops::kSelects);
}

}  // namespace

std::vector<ValueId> float_operands(const ir::Op& op, const ir::Function& function) {
  std::vector<ValueId> operands;
  for (const ops::Param& param : ops::find_op(op.kind)->params) {
    const ir::Arg* arg = op.find_arg(param.name.text);
    if (arg == nullptr || (param.flags & ops::kShapeOnly) != 0) continue;
    std::ranges::copy_if(arg->values, std::back_inserter(operands),
                         [&](ValueId id) { return is_float(function.type(id).dtype); });
  }
  return operands;
}

ValueGraph::ValueGraph(const ir::Function& function)
    : function_(function), producers_(function.values.size()), is_in_loop_(function.values.size()) {
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    if (op.kind == "while_loop") {
      ir::for_each_op(op.blocks[1], [&](const ir::Op& inner) {
        for (const ValueId id : inner.outputs) is_in_loop_[id] = 1;
      });
    }
    if (is_one_of(op, {"cond", "while_loop"})) {
      ir::for_each_alias(op, [&](ValueId alias, ValueId value) { aliases_[alias].push_back(value); });
    } else {
      for (const ValueId id : op.outputs) producers_[id] = &op;
    }
  });
}

Derivation ValueGraph::derivation(ValueId id) const {
  const ir::Op* op = producers_[id];
  if (op == nullptr) return aliases_.contains(id) ? Derivation::kSelection : Derivation::kGiven;
  const ops::OpDef& def = *ops::find_op(op->kind);
  if (def.has(ops::kReadsState)) return Derivation::kGiven;
  if (is_selection(*op, function_)) return Derivation::kSelection;
  if (def.has(ops::kElementwise)) return Derivation::kElementwise;
  if (def.has(ops::kMatmul)) return Derivation::kMatmul;
  return def.has(ops::kReduction) ? Derivation::kReduction : Derivation::kOther;
}

std::vector<ValueId> ValueGraph::sources(ValueId id) const {
  if (producers_[id] != nullptr) return float_operands(*producers_[id], function_);
  const auto found = aliases_.find(id);
  return found != aliases_.end() ? found->second : std::vector<ValueId>();
}

}  // namespace milrun::passes
