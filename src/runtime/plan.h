// What is worked out once for a function, whatever the shapes of its calls.
#pragma once

#include <string>
#include <vector>

#include "ir/program.h"
#include "milrun/model.h"
#include "ops/op.h"

namespace milrun::runtime {

struct PlannedBlock;

struct Step {
  const ir::Op* op = nullptr;
  ops::Binding binding;
  kernels::Arithmetic arithmetic = kernels::Arithmetic::kFp32;
  /// The values of its block that nothing reads after it.
  std::vector<ir::ValueId> dying;
  std::vector<PlannedBlock> blocks;
  /// Nothing reads the elements of its results, so it need not run.
  bool is_shape_only = false;
  /// Its result may take the place of its first operand, unless a view or a loop still holds that.
  bool may_update_in_place = false;
  int index = 0;  ///< Among all the steps of the plan.
};

struct PlannedBlock {
  const ir::Block* block = nullptr;
  std::vector<Step> steps;
  /// Its own values that outlive its steps: its results, and parameters that nothing reads.
  std::vector<ir::ValueId> survivors;
};

struct Plan {
  /// `function` has been through the passes.
  Plan(ir::Function function, std::string source, Precision precision);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() = default;

  const ir::Function function;
  const std::string source;
  PlannedBlock body;
  int step_count = 0;
  /// By value: its declared type, and for a constant that an op needs as plain words, its elements.
  std::vector<ops::Operand> operands;
  /// By value: whether all its readers take rows that lie apart.
  std::vector<char> may_be_strided;
  /// By value: whether any reader wants more than its shape.
  std::vector<char> is_read;
};

}  // namespace milrun::runtime
