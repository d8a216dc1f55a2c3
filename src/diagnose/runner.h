// Runs a function op by op, with nothing fused, and shows its caller a snapshot of the values after each step.
#pragma once

#include <exception>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/samples.h"
#include "runtime/execution.h"

namespace milrun::diagnose {

/// One function of a model as it was read, with its weights.
struct LoadedModel {
  LoadedModel(const std::filesystem::path& path, const Options& options);

  std::string name;    ///< The path as the user gave it.
  std::string source;  ///< The file that holds the graph.
  /// For a NeuralNetwork that takes sequences, the form that has their axes.
  ir::Function function;
};

/// A step that has just run. Its operands and results are valid until the call goes on.
struct Snapshot {
  const runtime::Step* step = nullptr;
  const ops::Operand* table = nullptr;

  const ir::Op& op() const { return *step->op; }
};

/// A function that is compiled for runs in one precision. `check` and `compare` each run two side by side.
class Runner {
 public:
  /// `function` is the model's, or a changed copy. The options give the threads, the device, and the precision,
  /// which is fp32 unless it is kFp16. An optimised function is for calls that nobody watches.
  Runner(const LoadedModel& model, const ir::Function& function, const Options& options,
         runtime::CompiledFunction::Decisions decisions = runtime::CompiledFunction::Decisions::kRounded,
         bool optimize = false);

  /// The function after the passes. Each value has the id that it had in the model.
  const ir::Function& function() const { return compiled_.plan().function; }

  /// The inputs in the function's order and types.
  std::vector<Tensor> accept(const InputSet& inputs) const;
  /// The function's states: those in `given`, or else zeros.
  std::vector<StateBuffer> make_states(const TensorMap& given) const;

  /// `watch` sees each step that computes elements, except those of the ops that milrun has added.
  TensorMap call(std::span<const Tensor> inputs, std::vector<StateBuffer>& states, FunctionRef<void(Snapshot)> watch,
                 const std::function<bool()>& cancelled = {}) const;
  /// With nobody to watch, a step may overwrite its operand, which saves copying a large state at each update.
  TensorMap call(std::span<const Tensor> inputs, std::vector<StateBuffer>& states,
                 const std::function<bool()>& cancelled) const;

 private:
  friend class SteppedCall;

  std::string name_;
  passes::CopyBudget budget_;
  runtime::CompiledFunction compiled_;
};

/// A call that takes one step each time it is asked to, so that another can run beside it and neither has to keep its
/// tensors.
class SteppedCall {
 public:
  /// The arguments must outlive it.
  SteppedCall(const Runner& runner, std::span<const Tensor> inputs, std::vector<StateBuffer>& states,
              const std::function<bool()>& cancelled);

  /// Nothing once the call has ended, or failed. It throws only if the call is cancelled.
  std::optional<Snapshot> next();
  /// Runs the rest, and returns the outputs or throws the call's error.
  TensorMap finish();

 private:
  /// An error waits for `finish`, so that it is not taken for one of the call beside this one.
  void keeping_error(FunctionRef<void()> action);

  std::vector<StateBuffer*> states_;
  std::optional<runtime::Execution> execution_;
  std::exception_ptr error_;
};

struct Replacement {
  std::string_view param;
  ConstantPtr constant;
};

/// The first result of a step, had it been given these constants in place of some operands of the same shapes.
ConstantPtr rerun(Snapshot snapshot, std::span<const Replacement> replacements);

}  // namespace milrun::diagnose
