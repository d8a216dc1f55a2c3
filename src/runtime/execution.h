// One call of a compiled function: its inputs go in, its steps run, and its outputs and state changes come out.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/compiled_function.h"

namespace milrun::runtime {

/// Unless it is finished, it leaves the states as they were. Once a method has thrown, it can only be destroyed.
class Execution {
 public:
  /// `inputs` and `states` follow the function's interface, and must outlive it. Unless it is given an executor,
  /// it borrows an idle one or makes one.
  Execution(const CompiledFunction& function, std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
            const CallContext& context, std::unique_ptr<Executor> executor = nullptr);
  Execution(const Execution&) = delete;
  Execution& operator=(const Execution&) = delete;
  ~Execution();

  /// Runs one step, and returns it; null if there is none left.
  const Step* step();
  /// By id. The operands and results of the last step have their elements.
  const ops::Operand* values() const { return executor_->workspace().values(); }
  /// Runs the remaining steps, commits the states, and returns the outputs.
  TensorMap finish();

 private:
  void start(bool may_bound_keys);
  void roll_back_states() const;
  void give_inputs();
  TensorMap take_outputs() const;

  const CompiledFunction& function_;
  std::span<const Tensor> inputs_;
  std::span<StateBuffer* const> states_;
  CallContext context_;
  std::vector<Unread> unread_;
  std::unique_ptr<Executor> executor_;  ///< Null once it is finished.
};

}  // namespace milrun::runtime
