// Turns each `constexpr_*` op into a constant that keeps its compressed form. Nothing is decoded.
#include "ops/evaluate.h"
#include "ops/registry.h"
#include "passes/verify.h"

namespace milrun::passes {
namespace {

/// A malformed one is left for the verifier to refuse.
bool is_foldable_constexpr(const ir::Op& op) {
  return ops::has_trait(op, ops::kConstexpr) && op.blocks.empty() && !op.outputs.empty();
}

void fold_constexpr_op(ir::Function& function, const ir::Op& op) {
  const std::vector<ops::Evaluated> results = ops::evaluate(op, function);
  ops::check_result_count(results.size(), op.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    ir::Value& value = function.values[op.outputs[i]];
    ops::check_result(*results[i].constant, value);
    value.constant = results[i].constant;
    value.type.shape = value.constant->shape;
    value.type.has_rank = true;
  }
}

void fold_constexpr_block(ir::Function& function, ir::Block& block, std::string_view source) {
  for (ir::Op& op : block.ops) {
    for (ir::Block& nested : op.blocks) fold_constexpr_block(function, nested, source);
    try {
      if (is_foldable_constexpr(op)) fold_constexpr_op(function, op);
    } catch (const Error& error) {
      rethrow_at(ir::place_of(op, function, source), error);
    }
  }
  std::erase_if(block.ops, is_foldable_constexpr);
}

}  // namespace

void fold_constexpr(ir::Function& function, std::string_view source) {
  fold_constexpr_block(function, function.body, source);
}

}  // namespace milrun::passes
