#include "diagnose/compare/layer_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "diagnose/side_by_side.h"
#include "kernels/decode.h"
#include "ops/registry.h"
#include "passes/function_passes.h"

namespace milrun::diagnose {
namespace {

using Weights = std::vector<const WeightPair*>;

/// The reference in fp32, with some of its weights replaced.
class Trials {
 public:
  Trials(const LoadedModel& model, std::span<const InputSet> inputs, const CompareOptions& options)
      : model_(model), function_(model.function), inputs_(inputs), options_(options) {
    passes::fold_constexpr(function_, model.source);
    function_ = reference_of(std::move(function_));
    run({}, [&](size_t /*sample*/, TensorMap outputs) { expected_.push_back(std::move(outputs)); });
  }

  /// The noise over the signal, in the output where that is largest.
  double error_with(const Weights& weights) const {
    std::map<std::string, Difference> sums;
    run(weights, [&](size_t sample, const TensorMap& outputs) {
      for (const auto& [name, got] : outputs) {
        const Tensor& wanted = expected_[sample].at(name);
        if (!is_float(got.dtype())) continue;
        // An output of another shape counts as lost altogether.
        sums[name].merge(measure(wanted, got.shape() == wanted.shape() ? got : Tensor(got.dtype(), wanted.shape())));
      }
    });
    double least_db = kExactDb;
    for (const auto& [name, sum] : sums) least_db = std::min(least_db, sum.snr_db().value_or(-kExactDb));
    return std::pow(10, -least_db / 10);
  }

 private:
  void run(const Weights& weights, FunctionRef<void(size_t, TensorMap)> take) const {
    ir::Function function = function_;
    for (const WeightPair* weight : weights) function.values[weight->id].constant = in_reference_type(*weight);
    const Runner runner(model_, function, {.precision = Precision::kFp32, .threads = options_.model.threads});
    std::vector<StateBuffer> states = runner.make_states({});
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::vector<Tensor> inputs = runner.accept(adapted(runner.function().info, inputs_[i]));
      take(i, runner.call(inputs, states, [](Snapshot /*step*/) {}, options_.cancelled));
    }
  }

  static ConstantPtr in_reference_type(const WeightPair& weight) {
    if (weight.tested->dtype == weight.reference->dtype) return weight.tested;
    Tensor floats(DType::kFp32, weight.tested->shape.to_vector());
    kernels::decode_floats(*weight.tested, 0, floats.size(), static_cast<float*>(floats.data()));
    const Tensor converted = floats.to(weight.reference->dtype);
    const auto* bytes = static_cast<const std::byte*>(converted.data());
    return make_constant(*weight.reference, {bytes, bytes + converted.size_bytes()});
  }

  const LoadedModel& model_;
  ir::Function function_;
  std::span<const InputSet> inputs_;
  const CompareOptions& options_;
  std::vector<TensorMap> expected_;
};

/// Those whose change is more than a rounding to fp16, and that the model's file names.
Weights changed_weights(const SteppedModel& reference, ModelPair& pair) {
  constexpr double kRoundedDb = 60;
  const ir::Function& written = reference.loaded.function;
  Weights changed;
  for (const WeightPair& weight : pair.weights()) {
    const bool is_written = weight.id < std::ssize(written.values) &&
                            written.type(weight.id).dtype == weight.reference->dtype &&
                            pair.rows()[weight.reader].layer;
    const bool is_compressed = weight.tested->as<Dense>() == nullptr;
    if (is_written && weight.differs() && (is_compressed || weight.difference.snr_db() < kRoundedDb))
      changed.push_back(&weight);
  }
  return changed;
}

struct TrialPlan {
  size_t layers = 0;
  size_t samples = 0;
};

/// Fewer samples and then fewer layers, until the trials fit a fixed amount of work. That keeps the result the same on
/// every machine, as a limit on time would not.
TrialPlan plan_trials(const Weights& changed, const Dataflow& flow, TensorRows& rows, size_t samples) {
  constexpr double kMultiplications = 1e12;
  // Opening the model and decoding a weight cost about as much as so many multiplications by it.
  constexpr double kLoadFactor = 30;
  constexpr double kFewestLayers = 16;
  double per_call = 0;
  for (const WeightPair* weight : changed) {
    if (!ops::has_trait(*flow.producer(weight->reader), ops::kMatmul)) continue;
    const double results = static_cast<double>(rows[weight->reader].layer->alone.count) / static_cast<double>(samples);
    const auto count = static_cast<double>(weight->difference.count);
    per_call += count * (kLoadFactor + results / static_cast<double>(weight->reference->shape[0]));
  }
  const double calls = kMultiplications / std::max(per_call, 1.0);
  const auto layers = static_cast<double>(changed.size());
  return {.layers = static_cast<size_t>(std::min(layers, std::max(calls, kFewestLayers))),
          .samples = static_cast<size_t>(std::clamp(calls / layers, 1.0, static_cast<double>(samples)))};
}

double to_db(double error) { return -10 * std::log10(error); }

}  // namespace

Sparing find_costly_layers(const SteppedModel& reference, const SteppedModel& tested, ModelPair& pair,
                           std::span<const InputSet> inputs, const CompareOptions& options) {
  // Sparing may give back this share of the bytes that the compression saved.
  constexpr double kMostSpent = 0.5;
  // Of the error of the costliest layer.
  constexpr double kNotableShare = 0.05;
  TensorRows& rows = pair.rows();
  Weights changed = changed_weights(reference, pair);
  if (changed.empty()) return {};
  const TrialPlan plan = plan_trials(changed, tested.flow, rows, inputs.size());
  std::ranges::sort(changed, {}, [&](const WeightPair* each) {
    return std::pair(rows[each->reader].layer->alone.snr_db(), each->id);
  });

  const Trials trials(reference.loaded, inputs.first(plan.samples), options);
  std::vector<std::pair<double, const WeightPair*>> errors;
  double sum = 0;
  for (const WeightPair* weight : std::span(changed).first(plan.layers)) {
    if (options.progress) options.progress(static_cast<double>(errors.size()) / plan.layers, "trying each layer");
    sum += errors.emplace_back(trials.error_with({weight}), weight).first;
    LayerChange& layer = *rows[weight->reader].layer;
    layer.output_snr_db = std::min(layer.output_snr_db.value_or(kExactDb), to_db(errors.back().first));
  }
  std::ranges::sort(errors, {}, [](const auto& entry) { return std::pair(-entry.first, entry.second->id); });

  Sparing sparing{.changed_layers = changed.size(), .tried_layers = plan.layers, .samples = plan.samples};
  sparing.snr_db_before = to_db(trials.error_with(changed));
  const auto extra_bytes = [](const WeightPair* weight) {
    return std::max<int64_t>(weight->reference->stored_size() - weight->tested->stored_size(), 0);
  };
  double saved = 0;
  for (const WeightPair* weight : changed) saved += static_cast<double>(extra_bytes(weight));
  double spent = 0;
  for (const auto& [error, weight] : errors) {
    if (to_db(error) >= kExactDb || error < kNotableShare * errors.front().first || sparing.layers.size() == kRanked)
      break;
    LayerChange change = weight->change();
    change.alone = rows[weight->reader].layer->alone;
    change.output_snr_db = to_db(error);
    const CostlyLayer layer{.weight = reference.weight_name(weight->id),
                            .site = site_of(tested.flow, weight->reader),
                            .change = change,
                            .share = error / sum,
                            .extra_bytes = extra_bytes(weight)};
    // A layer that has more of the bytes than of the error is better served by more bits for all.
    const auto bytes = static_cast<double>(layer.extra_bytes);
    if (bytes <= layer.share * saved && spent + bytes <= kMostSpent * saved) {
      spent += bytes;
      sparing.layers.push_back(layer);
      std::erase(changed, weight);
    } else if (sparing.too_large.size() < kRanked) {
      sparing.too_large.push_back(layer);
    }
  }
  if (sparing.layers.empty() && !sparing.too_large.empty()) {
    sparing.layers.push_back(sparing.too_large.front());
    sparing.too_large.erase(sparing.too_large.begin());
    std::erase(changed, errors.front().second);
  }
  sparing.snr_db_after = to_db(trials.error_with(changed));
  return sparing;
}

}  // namespace milrun::diagnose
