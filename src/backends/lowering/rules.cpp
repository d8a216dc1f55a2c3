#include "backends/lowering/rules.h"

#include <algorithm>

namespace milrun::backends {

const Rule* find_rule(const ops::OpDef& def) {
  for (const std::span<const Rule> rules : {attention_rules(), conv_rules(), elementwise_rules(), gather_rules(),
                                            image_rules(), matmul_rules(), slice_rules(), state_rules()}) {
    if (const auto found = std::ranges::find(rules, def.name, &Rule::op); found != rules.end()) return &*found;
  }
  if (def.lower != nullptr) return &kLoweredRule;
  return def.copies != nullptr ? &kCopiesRule : nullptr;
}

void lower(const Rule& rule, StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Binding& binding = call.binding();
  for (size_t slot = 0; slot < binding.operands.size(); ++slot) {
    const bool may_be_empty =
        rule.only_moves || binding.def->has(ops::kWritesState) || binding.param_at(slot).is_setting();
    if (call.operand(slot).count() == 0 && !may_be_empty) throw Declined{"an operand is empty"};
  }
  rule.lower(builder, call, results);
}

}  // namespace milrun::backends
