#pragma once

#include <numeric>
#include <vector>

#include "runtime/plan.h"

namespace milrun::runtime {

/// A step with its own copy of each operand and result, so that they can be changed one by one before the op sees them.
class LocalStep {
 public:
  void take(const Step& step, const ops::Operand* table) {
    binding_ = step.binding;
    results_.resize(step.op->outputs.size());
    std::iota(binding_.operands.begin(), binding_.operands.end(), 0);
    std::iota(results_.begin(), results_.end(), binding_.operands.size());
    table_.clear();
    for (const ir::ValueId id : step.binding.operands) table_.push_back(table[id]);
    for (const ir::ValueId id : step.op->outputs) table_.push_back(table[id]);
  }

  ops::Operand& operand(size_t slot) { return table_[slot]; }
  ops::Outputs results() { return {table_.data(), results_}; }
  ops::Call call(const kernels::Context& context) const { return {binding_, table_.data(), context}; }

 private:
  ops::Binding binding_;
  std::vector<ir::ValueId> results_;
  std::vector<ops::Operand> table_;
};

}  // namespace milrun::runtime
