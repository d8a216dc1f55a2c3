// One of the models of a comparison, in the two ways in which it runs.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "diagnose/runner.h"
#include "diagnose/site.h"

namespace milrun::diagnose {

/// Null if there is none, even once the names are made identifiers.
const Tensor* find_counterpart(const TensorMap& tensors, const std::string& name);

/// The inputs under the function's own names and ranks. Those of a NeuralNetwork differ from its conversion's.
InputSet adapted(const FunctionInfo& function, const InputSet& given);

/// The model op by op, with its inner tensors by name. It runs in fp32, unless the options say fp16.
struct SteppedModel {
  SteppedModel(const std::string& path, const Options& options);

  /// kNoValue if it has no such tensor.
  ValueId find(const std::string& name) const;
  std::vector<Tensor> accept(const InputSet& given) const;

  /// The name by which coremltools knows a constant.
  std::string weight_name(ValueId id) const;

  LoadedModel loaded;
  Runner runner;
  Dataflow flow;
  std::map<std::string, std::string> op_names;
  std::vector<ValueId> inner;
  std::unordered_map<std::string, ValueId> by_name;
};

/// The model as a user runs it, with a state that goes on from call to call.
class ComparedModel {
 public:
  ComparedModel(const std::string& path, const Options& options);

  const Model& model() const { return model_; }
  /// Null for a model with fp64 stages, which has no ops to step through.
  const SteppedModel* stepped() const { return stepped_.get(); }

  TensorMap call(const InputSet& inputs, const std::function<bool()>& cancelled);

 private:
  Model model_;
  State state_;
  std::unique_ptr<const SteppedModel> stepped_;
  /// Set for a NeuralNetwork in fp16, which only `stepped_` rounds as a device does.
  std::optional<std::vector<StateBuffer>> stepped_states_;
};

}  // namespace milrun::diagnose
