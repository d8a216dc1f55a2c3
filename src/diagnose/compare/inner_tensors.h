// Pairs the inner tensors of two sides by name, and measures each pair as the models run op by op.
#pragma once

#include <map>
#include <set>
#include <unordered_map>
#include <vector>

#include "diagnose/compare/compared_model.h"
#include "diagnose/compare/comparison.h"

namespace milrun::diagnose {

/// By the ids of one model.
using TensorRows = std::map<ValueId, TensorComparison>;

/// Those that were measured, with their places and falls.
std::vector<TensorComparison> finish_rows(const Dataflow& flow, TensorRows rows);

/// A constant that two models' ops of the same name read.
struct WeightPair {
  ValueId id = kNoValue;      ///< In the reference.
  ValueId reader = kNoValue;  ///< The result of the first such op, in the tested model.
  ConstantPtr reference;
  ConstantPtr tested;
  Difference difference;

  bool differs() const { return difference.snr_db() != kExactDb; }
  LayerChange change() const;
};

/// Runs two models in lockstep. After each op of the tested model, the reference advances until it has made the tensor
/// of the same name. So a tensor has to be kept only where the two models order their ops differently.
class ModelPair {
 public:
  ModelPair(const SteppedModel& reference, const SteppedModel& tested);

  void call(const InputSet& reference_inputs, const InputSet& tested_inputs, const std::function<bool()>& cancelled);

  const std::vector<WeightPair>& weights() const { return weights_; }
  /// By the ids of the tested model.
  TensorRows& rows() { return rows_; }

 private:
  void compare_weights(const ir::Op& reference, const ir::Op& tested, ValueId id);
  bool advance(SteppedCall& stepped, std::unordered_map<ValueId, Tensor>& made);

  const SteppedModel& reference_;
  const SteppedModel& tested_;
  std::vector<StateBuffer> reference_states_;
  std::vector<StateBuffer> tested_states_;
  TensorRows rows_;
  std::vector<WeightPair> weights_;
  std::unordered_map<ValueId, ValueId> in_reference_;
  std::unordered_map<ValueId, ValueId> in_tested_;
  std::unordered_map<ValueId, std::vector<Replacement>> replacements_;
};

/// Runs a model beside saved tensors. `is_reference` says which side the model is.
class SavedPair {
 public:
  SavedPair(const ComparedModel& model, bool is_reference);

  /// Measures the inner ones of `saved`, and returns the others, which should be outputs. It runs the model only if
  /// there are inner ones.
  TensorMap call(const InputSet& inputs, const TensorMap& saved, const std::function<bool()>& cancelled);
  /// Adds the inner tensors, and the saved ones that have no counterpart.
  void finish(Candidate& candidate) &&;

 private:
  const ComparedModel& model_;
  bool is_reference_;
  std::vector<StateBuffer> states_;
  TensorRows rows_;
  std::set<std::string> unmatched_;
};

}  // namespace milrun::diagnose
