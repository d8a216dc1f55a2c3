// The plan of a function: its ops as steps, with what has been decided about each. A Step holds what is true of every
// call. A Layout holds what is true of one set of shapes, so each executor keeps its own.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/program.h"
#include "milrun/model.h"
#include "ops/op.h"

namespace milrun::backends {
class Gpu;
struct Rule;
class Weights;
}  // namespace milrun::backends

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

  // These are for a plan that has a GPU.
  /// Why it stays on the CPU in every call; empty if it goes to the GPU.
  std::string_view cpu_reason;
  /// May be null for a step that only makes views.
  const backends::Rule* rule = nullptr;
  /// The operands, other than constants, whose elements the CPU reads in order to lay the step out or to lower it.
  std::vector<ir::ValueId> host_operands;

  const ops::OpDef& def() const { return *binding.def; }
  /// For the shapes in `table`.
  double flops(const ops::Operand* table) const {
    return def().properties.flops({binding, table, {}}, {table, op->outputs});
  }
  /// Visits the slots of the operands whose elements it reads.
  void for_each_element_read(FunctionRef<void(size_t slot)> visit) const;
};

/// What holds for a step as long as its operands keep their shapes.
struct Layout {
  /// A result as a view of the op's first operand.
  struct View {
    Shape strides;
    int64_t offset = 0;  ///< In elements.
    bool is_copied = false;
  };

  /// The workspace's count of changes to any shape or stride, when this was worked out.
  std::uint64_t version = 0;
  bool depends_on_elements = false;
  bool is_empty = false;
  /// The kernel of a matmul or a convolution. It is not chosen at load even for fixed shapes, as that reads the
  /// weights.
  ops::Method method;
  std::vector<View> views;  ///< One per result, or none if the op has to run.
};

struct PlannedBlock {
  const ir::Block* block = nullptr;
  std::vector<Step> steps;
  /// Its own values that outlive its steps: its results, and parameters that nothing reads.
  std::vector<ir::ValueId> survivors;
};

struct Plan {
  /// `function` has been through the passes.
  Plan(ir::Function function, std::string source, Precision precision, std::shared_ptr<backends::Gpu> gpu = nullptr);
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  ~Plan() = default;

  const ir::Function function;
  const std::string source;
  /// Both are null for a plan that runs on the CPU alone.
  const std::shared_ptr<backends::Gpu> gpu;
  const std::shared_ptr<backends::Weights> gpu_weights;
  PlannedBlock body;
  int step_count = 0;
  /// By value: its declared type, and for a constant that an op needs as plain words, its elements.
  std::vector<ops::Operand> operands;
  /// By value: whether all its readers take strides on its outer axes.
  std::vector<char> may_be_strided;
  /// By value: whether any reader wants more than its shape.
  std::vector<char> is_read;
};

}  // namespace milrun::runtime
