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
    const Runner runner(model_, function, {.precision = Precision::kFp32, .threads = options_.model.threads},
                        runtime::CompiledFunction::Decisions::kRounded, /*optimize=*/true);
    std::vector<StateBuffer> states = runner.make_states({});
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const std::vector<Tensor> inputs = runner.accept(adapted(runner.function().info, inputs_[i]));
      take(i, runner.call(inputs, states, options_.cancelled));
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
  size_t samples = 0;
  /// If it is above 1, the layers are first tried in groups of that size.
  size_t group_size = 1;
};

/// Only in so many groups is each layer tried by itself.
constexpr size_t kSearchedGroups = 8;

/// Fewer samples until the trials fit a fixed amount of work, and then groups. That keeps the result the same on every
/// machine, as a limit on time would not.
TrialPlan plan_trials(size_t changed, ModelPair& pair, const Dataflow& flow, size_t samples) {
  constexpr double kMultiplications = 1e12;
  // Opening the model and decoding a weight cost about as much as so many multiplications by it.
  constexpr double kLoadFactor = 30;
  // So does writing an element of a tensor.
  constexpr double kElementFactor = 10;
  double per_call = 0;
  for (const auto& [id, row] : pair.rows())
    per_call += kElementFactor * static_cast<double>(row.values.count) / static_cast<double>(samples);
  for (const WeightPair& weight : pair.weights()) {
    if (!ops::has_trait(*flow.producer(weight.reader), ops::kMatmul)) continue;
    const double results = static_cast<double>(pair.rows()[weight.reader].values.count) / static_cast<double>(samples);
    const auto count = static_cast<double>(weight.difference.count);
    per_call += count * (kLoadFactor + results / static_cast<double>(weight.reference->shape[0]));
  }
  const double calls = kMultiplications / std::max(per_call, 1.0);
  const auto layers = static_cast<double>(changed);
  // This size needs the fewest trials.
  const double group_size = std::ceil(std::sqrt(layers / kSearchedGroups));
  const bool needs_groups = layers > std::max(calls, layers / group_size + kSearchedGroups * group_size);
  return {.samples = static_cast<size_t>(std::clamp(calls / layers, 1.0, static_cast<double>(samples))),
          .group_size = needs_groups ? static_cast<size_t>(group_size) : 1};
}

/// Leaves in `weights` the members of the groups that cost most, and returns the sum of the other groups' errors. What
/// a layer loses by itself would be no guide, since the later layers may damp or amplify that.
double keep_costliest_groups(Weights& weights, size_t group_size, const Trials& trials, const Progress& progress) {
  std::vector<std::pair<double, Weights>> groups;
  for (auto first = weights.begin(); first != weights.end();) {
    if (progress) progress(static_cast<double>(first - weights.begin()) / weights.size(), "trying groups of layers");
    const Weights group(first, first + std::min<std::ptrdiff_t>(group_size, weights.end() - first));
    groups.emplace_back(trials.error_with(group), group);
    first += std::ssize(group);
  }
  std::ranges::sort(groups, {}, [](const auto& entry) { return std::pair(-entry.first, entry.second[0]->id); });
  weights.clear();
  double rest = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (i < kSearchedGroups) {
      weights.insert(weights.end(), groups[i].second.begin(), groups[i].second.end());
    } else {
      rest += groups[i].first;
    }
  }
  return rest;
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
  const TrialPlan plan = plan_trials(changed.size(), pair, tested.flow, inputs.size());

  const Trials trials(reference.loaded, inputs.first(plan.samples), options);
  std::vector<std::pair<double, const WeightPair*>> errors;
  Weights tried = changed;
  double sum = plan.group_size > 1 ? keep_costliest_groups(tried, plan.group_size, trials, options.progress) : 0;
  for (const WeightPair* weight : tried) {
    if (options.progress) options.progress(static_cast<double>(errors.size()) / tried.size(), "trying each layer");
    sum += errors.emplace_back(trials.error_with({weight}), weight).first;
    LayerChange& layer = *rows[weight->reader].layer;
    layer.output_snr_db = std::min(layer.output_snr_db.value_or(kExactDb), to_db(errors.back().first));
  }
  std::ranges::sort(errors, {}, [](const auto& entry) { return std::pair(-entry.first, entry.second->id); });

  Sparing sparing{.changed_layers = changed.size(), .tried_layers = tried.size(), .samples = plan.samples};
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
