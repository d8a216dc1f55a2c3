// Where an op's weights differ, the reference's op also runs again with the tested weights, to measure what that layer
// alone loses.
#include "diagnose/compare/inner_tensors.h"

#include <algorithm>

#include "kernels/decode.h"
#include "ops/registry.h"

namespace milrun::diagnose {
namespace {

double bits_per_element(const Constant& constant) {
  return 8 * static_cast<double>(constant.stored_size()) / static_cast<double>(constant.shape.count());
}

}  // namespace

LayerChange WeightPair::change() const { return {difference, bits_per_element(*reference), bits_per_element(*tested)}; }

std::vector<TensorComparison> finish_rows(const Dataflow& flow, TensorRows rows) {
  std::vector<std::optional<double>> snr_db(flow.function().values.size());
  for (const auto& [id, row] : rows) {
    if (row.values.count > 0) snr_db[id] = row.values.snr_db();
  }
  const std::vector<double> falls = accuracy_falls(flow, snr_db);
  std::vector<TensorComparison> tensors;
  for (auto& [id, row] : rows) {
    if (row.values.count == 0 && row.mismatch.empty()) continue;
    row.site = site_of(flow, id);
    row.fall_db = falls[id];
    tensors.push_back(std::move(row));
  }
  return tensors;
}

ModelPair::ModelPair(const SteppedModel& reference, const SteppedModel& tested)
    : reference_(reference),
      tested_(tested),
      reference_states_(reference.runner.make_states({})),
      tested_states_(tested.runner.make_states({})) {
  for (const ValueId id : tested.inner) {
    const ValueId other = reference.find(tested.flow.value(id).name);
    if (other == kNoValue) continue;
    // coremltools numbers its casts as it makes them, so two of the same name need not correspond.
    if (ops::has_trait(*tested.flow.producer(id), ops::kCast) ||
        ops::has_trait(*reference.flow.producer(other), ops::kCast))
      continue;
    if (!in_tested_.emplace(other, id).second) continue;
    in_reference_.emplace(id, other);
    compare_weights(*reference.flow.producer(other), *tested.flow.producer(id), id);
  }
}

void ModelPair::call(const InputSet& reference_inputs, const InputSet& tested_inputs,
                     const std::function<bool()>& cancelled) {
  const std::vector<Tensor> accepted = reference_.accept(reference_inputs);
  SteppedCall stepped(reference_.runner, accepted, reference_states_, cancelled);
  std::unordered_map<ValueId, Tensor> made;
  const auto watch = [&](Snapshot snapshot) {
    for (const ValueId id : snapshot.op().outputs) {
      const auto pair = in_reference_.find(id);
      if (pair == in_reference_.end()) continue;
      while (!made.contains(pair->second) && advance(stepped, made)) {
      }
      if (const auto kept = made.extract(pair->second)) rows_[id].add(view_of(kept.mapped()), snapshot.table[id]);
    }
  };
  tested_.runner.call(tested_.accept(tested_inputs), tested_states_, watch, cancelled);
  stepped.finish();
}

void ModelPair::compare_weights(const ir::Op& reference, const ir::Op& tested, ValueId id) {
  if (reference.kind != tested.kind || id != tested.outputs[0]) return;
  std::optional<LayerChange>& layer = rows_[id].layer;
  for (const ir::Arg& arg : tested.args) {
    const ValueId weight = reference_.flow.operand(reference, arg.name);
    const Constant* before = reference_.flow.function().constant(weight);
    const Constant* after = tested_.flow.function().constant(tested_.flow.operand(tested, arg.name));
    if (before == nullptr || after == nullptr || !is_float(before->dtype) || !is_float(after->dtype)) continue;
    if (arg.values.size() > 1 || before->shape != after->shape || before->shape.count() < 2) continue;
    const WeightPair pair{weight, id, before->shared_from_this(), after->shared_from_this(), measure(*before, *after)};
    if (std::ranges::find(weights_, weight, &WeightPair::id) == weights_.end()) weights_.push_back(pair);
    if (!pair.differs()) continue;
    replacements_[id].push_back({arg.name, pair.tested});
    if (!layer || pair.difference.count > layer->weights.count) layer = pair.change();
  }
}

/// Runs the reference's next op and keeps its results in `made`. Returns false once the call has ended.
bool ModelPair::advance(SteppedCall& stepped, std::unordered_map<ValueId, Tensor>& made) {
  const std::optional<Snapshot> snapshot = stepped.next();
  if (!snapshot) return false;
  for (const ValueId other : snapshot->op().outputs) {
    const auto pair = in_tested_.find(other);
    if (pair == in_tested_.end()) continue;
    const ops::Operand& result = snapshot->table[other];
    made.emplace(other, copy_of(result));
    const auto changed = replacements_.find(pair->second);
    if (changed == replacements_.end()) continue;
    const ConstantPtr alone = rerun(*snapshot, changed->second);
    const TensorRef words = TensorRef::dense(alone->dtype, alone->shape, kernels::words_of(*alone));
    rows_[pair->second].layer->alone.merge(measure(result, words));
  }
  return true;
}

SavedPair::SavedPair(const ComparedModel& model, bool is_reference) : model_(model), is_reference_(is_reference) {
  if (model.stepped() != nullptr) states_ = model.stepped()->runner.make_states({});
}

TensorMap SavedPair::call(const InputSet& inputs, const TensorMap& saved, const std::function<bool()>& cancelled) {
  const std::vector<Feature>& outputs = model_.model().function().outputs;
  const SteppedModel* stepped = model_.stepped();
  TensorMap saved_outputs;
  std::unordered_map<ValueId, Tensor> saved_inner;
  for (const auto& [name, tensor] : saved) {
    const ValueId id = stepped != nullptr ? stepped->find(name) : kNoValue;
    const bool is_output = std::ranges::find(outputs, name, &Feature::name) != outputs.end();
    if (is_output || (id == kNoValue && saved.size() == 1 && outputs.size() == 1)) {
      saved_outputs.set(name, tensor);
    } else if (id == kNoValue || !saved_inner.emplace(id, tensor).second) {
      unmatched_.insert(name);
    }
  }
  const auto watch = [&](Snapshot snapshot) {
    for (const ValueId id : snapshot.op().outputs) {
      const auto found = saved_inner.find(id);
      if (found == saved_inner.end()) continue;
      const Tensor wide = widened(found->second);
      const TensorRef own = snapshot.table[id];
      rows_[id].add(is_reference_ ? own : view_of(wide), is_reference_ ? view_of(wide) : own);
    }
  };
  // A state has to follow every call, even one for which nothing inner was saved.
  if (stepped != nullptr && (!saved_inner.empty() || !states_.empty()))
    stepped->runner.call(stepped->accept(inputs), states_, watch, cancelled);
  return saved_outputs;
}

void SavedPair::finish(Candidate& candidate) && {
  if (!rows_.empty()) candidate.tensors = finish_rows(model_.stepped()->flow, std::move(rows_));
  unmatched_.insert(candidate.unmatched.begin(), candidate.unmatched.end());
  candidate.unmatched.assign(unmatched_.begin(), unmatched_.end());
}

}  // namespace milrun::diagnose
