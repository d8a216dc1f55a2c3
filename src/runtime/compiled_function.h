#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <span>

#include "passes/budget_copies.h"
#include "runtime/executor.h"

namespace milrun::runtime {

/// One function, verified, optimised and planned. Any number of threads may call it.
class CompiledFunction {
 public:
  CompiledFunction(const ir::Function& function, const std::string& source, const Options& options,
                   passes::CopyBudget& budget);
  CompiledFunction(const CompiledFunction&) = delete;
  CompiledFunction& operator=(const CompiledFunction&) = delete;
  ~CompiledFunction();

  const Plan& plan() const { return plan_; }
  int threads() const { return threads_; }

  /// `inputs` and `states` follow the function's interface. If it throws, the states are as they were.
  TensorMap call(std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
                 const std::function<bool()>& cancelled) const;

 private:
  std::unique_ptr<Executor> take_executor() const;
  void keep_executor(std::unique_ptr<Executor> executor) const;
  TensorMap run(Executor& executor, std::span<const Tensor> inputs, const std::function<bool()>& cancelled) const;

  // In the order of the interface.
  std::vector<ir::ValueId> input_ids_;
  std::vector<ir::ValueId> state_ids_;
  std::vector<size_t> result_positions_;
  int threads_;
  Plan plan_;
  /// Executors between calls. Taking one needs no lock, so a `fork` cannot leave one held.
  mutable std::array<std::atomic<Executor*>, 64> idle_{};
};

}  // namespace milrun::runtime
