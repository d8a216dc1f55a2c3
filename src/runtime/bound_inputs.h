#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "runtime/compiled_function.h"

namespace milrun::runtime {

/// A function split in two: what depends only on some of its inputs, and the rest.
struct InputSplit {
  InputSplit(const CompiledFunction& whole, std::vector<bool> is_bound);

  std::vector<bool> is_bound;  ///< By input.
  FunctionInfo unbound;        ///< The interface without the bound inputs.
  std::unique_ptr<const CompiledFunction> once;
  std::unique_ptr<const CompiledFunction> rest;
  const InputSplit* next = nullptr;
};

/// A function, and its split for each set of inputs that has been bound. Any thread may ask, and none takes a lock.
class BindableFunction : public CompiledFunction {
 public:
  using CompiledFunction::CompiledFunction;
  BindableFunction(const BindableFunction&) = delete;
  BindableFunction& operator=(const BindableFunction&) = delete;
  ~BindableFunction();

  const InputSplit& split_for(const std::vector<bool>& is_bound) const;

 private:
  mutable std::atomic<const InputSplit*> splits_ = nullptr;
};

/// Some inputs of a function, and all that follows from them alone.
class BoundInputs {
 public:
  /// `inputs` come from `copy_inputs`. `function` must outlive this.
  BoundInputs(const BindableFunction& function, TensorMap inputs);

  const TensorMap& inputs() const { return inputs_; }
  const FunctionInfo& unbound() const { return split_.unbound; }

  /// As CompiledFunction::call, with the inputs of `unbound()`.
  TensorMap call(std::span<const Tensor> inputs, std::span<StateBuffer* const> states,
                 const CallContext& context) const;

 private:
  TensorMap inputs_;
  const InputSplit& split_;
  std::vector<Tensor> derived_;
  /// The same on the function's GPU, if it has one. Those that are not stored as words are null.
  std::vector<backends::AllocationPtr> uploaded_;
};

}  // namespace milrun::runtime
