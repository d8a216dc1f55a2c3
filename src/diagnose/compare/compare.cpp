// A comparison has three parts. All samples go through the optimised models, for the figures of the outputs. A few go
// through each pair of models op by op, for the layers. And then the models are timed.
#include "diagnose/compare/compare.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "diagnose/compare/call_times.h"
#include "diagnose/compare/layer_costs.h"
#include "diagnose/compare/output_meter.h"
#include "diagnose/compare/sparing_code.h"

namespace milrun::diagnose {
namespace {

void check_comparable(std::span<const Side> sides, const Samples& samples, const CompareOptions& options) {
  if (samples.count == 0) fail_input("there is no input set to compare on");
  if (sides.size() < 2) fail_input("there is no candidate to compare");
  if (std::isnan(options.min_snr_db.value_or(0))) fail_input("the least accuracy must be a number of dB, not NaN");
  if (const double least = options.min_agreement.value_or(0); !(least >= 0 && least <= 1))
    fail_input("the least agreement is {}; expected a share from 0 to 1, such as 0.99", least);
  for (const Side& side : sides) {
    if (side.is_model()) continue;
    if (&side != sides.data() && !sides[0].is_model())
      fail_input("{} and {} are both saved tensors; one must be a model", sides[0].name, side.name);
    if (side.saved_count != samples.count)
      fail_input("{} has tensors for {} calls, and there are inputs for {}", side.name, side.saved_count,
                 samples.count);
  }
}

std::optional<Precision> precision_of_reference(std::span<const Side> sides, const CompareOptions& options) {
  if (options.reference_precision) return options.reference_precision;
  const auto is_reference = [&](const Side& side) {
    std::error_code error;
    return side.is_model() && std::filesystem::equivalent(side.path, sides[0].path, error);
  };
  if (std::ranges::none_of(sides.subspan(1), &Side::is_model)) return options.precision;
  if (options.precision == Precision::kFp16 && std::ranges::none_of(sides.subspan(1), is_reference))
    return Precision::kFp16;
  return options.precision == Precision::kFp32 ? options.precision : std::nullopt;
}

/// A program that is named by itself, or that lies in an archive with others, counts with the weights that it reads.
int64_t size_on_disk(const std::filesystem::path& path, const ComparedModel& model) {
  namespace fs = std::filesystem;
  std::error_code error;
  std::uintmax_t bytes = fs::is_regular_file(path, error) ? fs::file_size(path, error) : 0;
  for (fs::recursive_directory_iterator entry(path, fs::directory_options::follow_directory_symlink, error), end;
       !error && entry != end; entry.increment(error)) {
    if (std::error_code is_no_file; entry->is_regular_file(is_no_file)) bytes += entry->file_size(is_no_file);
  }
  const bool lacks_weights = bytes == 0 || path.extension() == ".mil" || path.extension() == ".mlmodel";
  if (!lacks_weights || model.stepped() == nullptr) return static_cast<int64_t>(bytes);
  std::set<const Constant*> seen;
  for (const ir::Value& value : model.stepped()->loaded.function.values) {
    const Dense* dense = value.constant ? value.constant->as<Dense>() : nullptr;
    if (dense != nullptr && dense->blob && seen.insert(value.constant.get()).second) bytes += dense->bytes.size();
  }
  return static_cast<int64_t>(bytes);
}

class Comparer {
 public:
  Comparer(std::span<const Side> sides, const Samples& samples, const CompareOptions& options)
      : sides_(sides), samples_(samples), options_(options), models_(sides.size()) {
    result_ = {.candidates = std::vector<Candidate>(sides.size() - 1),
               .input_sets = samples.count,
               .min_snr_db = options.min_snr_db,
               .min_agreement = options.min_agreement};
    for (size_t side = 0; side < sides.size(); ++side) {
      Measured& own = measured(side);
      own.name = sides[side].name;
      if (!sides[side].is_model()) continue;
      const std::optional<Precision> chosen = side == 0 ? precision_of_reference(sides, options) : options.precision;
      own.precision = chosen.value_or(Precision::kFp32);
      own.timed_precision = chosen.value_or(Precision::kAuto);
      const Model& model = models_[side].emplace(sides[side].path, in(own.precision)).model();
      own.size_bytes = size_on_disk(sides[side].path, *models_[side]);
      result_.threads = model.threads();
      result_.device = model.device();
    }
  }

  Comparison run() && {
    constexpr size_t kTimedSamples = 3;
    measure_outputs();
    std::vector<std::vector<InputSet>> timed_inputs(sides_.size());
    for (size_t side = 0; side < sides_.size(); ++side) {
      if (models_[side]) timed_inputs[side] = few_inputs(side, kTimedSamples);
    }
    for (size_t side = 1; side < sides_.size(); ++side) {
      Candidate& candidate = result_.candidates[side - 1];
      study_layers(side, candidate);
      if (models_[0]) models_[side].reset();
      if (candidate.outputs.empty() && candidate.tensors.empty()) {
        fail_input("{} and {} have no tensor of the same name; between them they have {}", sides_[0].name,
                   candidate.name, quoted_list(candidate.unmatched));
      }
      candidate.failures = judge(candidate, result_);
    }
    measure_times(timed_inputs);
    return std::move(result_);
  }

 private:
  Measured& measured(size_t side) { return side == 0 ? result_.reference : result_.candidates[side - 1]; }

  Options in(Precision precision) const {
    Options options = options_.model;
    options.precision = precision;
    options.optimize = true;
    return options;
  }

  const ComparedModel& first_model() const { return models_[0] ? *models_[0] : *models_[1]; }

  InputSet inputs_for(size_t side, size_t index) const {
    InputSet inputs = samples_.at(index, side);
    if (!models_[side] || inputs.tensors.size() != 1) return inputs;
    // Two conversions often differ in the name of their only input.
    const std::vector<Feature>& own = models_[side]->model().function().inputs;
    const std::vector<Feature>& first = first_model().model().function().inputs;
    if (own.size() == 1 && first.size() == 1 && inputs.tensors.find(first[0].name) != nullptr)
      inputs.tensors = TensorMap{{own[0].name, inputs.tensors.at(first[0].name)}};
    return inputs;
  }

  /// Evenly spread, since a data set is often sorted by class. The calls of a stateful model follow one another.
  std::vector<InputSet> few_inputs(size_t side, size_t most) const {
    const size_t count = std::min(most, samples_.count);
    const bool has_state = !first_model().model().function().states.empty();
    std::vector<InputSet> inputs(count);
    for (size_t i = 0; i < count; ++i) inputs[i] = inputs_for(side, has_state ? i : i * samples_.count / count);
    return inputs;
  }

  void measure_outputs() {
    const size_t first_side = models_[0] ? 0 : 1;
    const AnswerRules rules = find_answer_rules(first_model(), options_, [&] {
      return models_[first_side]->call(inputs_for(first_side, 0), options_.cancelled);
    });
    AccuracyMeter accuracy(options_.labels, rules, sides_.size(), samples_.count);
    std::vector<OutputMeter> meters(sides_.size(), OutputMeter(rules));
    std::vector<std::optional<SavedPair>> saved(sides_.size());
    for (size_t side = 1; side < sides_.size(); ++side) {
      if (!models_[0] || !models_[side]) saved[side].emplace(*models_[models_[0] ? 0 : side], models_[0].has_value());
    }

    for (size_t index = 0; index < samples_.count; ++index) {
      if (options_.progress) options_.progress(static_cast<double>(index) / samples_.count, "comparing the outputs");
      const InputSet first = models_[0] ? inputs_for(0, index) : InputSet();
      const TensorMap expected = models_[0] ? models_[0]->call(first, options_.cancelled) : sides_[0].saved(index);
      accuracy.add(0, expected);
      for (size_t side = 1; side < sides_.size(); ++side) {
        const InputSet inputs = models_[side] ? inputs_for(side, index) : first;
        const TensorMap got = models_[side] ? models_[side]->call(inputs, options_.cancelled)
                                            : saved[side]->call(inputs, sides_[side].saved(index), options_.cancelled);
        meters[side].add(inputs, models_[0] ? expected : saved[side]->call(inputs, expected, options_.cancelled), got);
        accuracy.add(side, got);
      }
    }

    for (size_t side = 0; side < sides_.size(); ++side) measured(side).accuracy = accuracy.finish(side);
    if (!accuracy.note().empty()) result_.notes.push_back(accuracy.note());
    for (size_t side = 1; side < sides_.size(); ++side) {
      Candidate& candidate = result_.candidates[side - 1];
      std::move(meters[side]).finish(candidate);
      if (!saved[side]) continue;
      std::move(*saved[side]).finish(candidate);
      candidate.tensor_samples = samples_.count;
      // Nobody has to save every output.
      if (!models_[side]) candidate.missing.clear();
    }
  }

  void study_layers(size_t side, Candidate& candidate) const {
    if (!models_[0] || !models_[side] || options_.layer_samples == 0) return;
    const SteppedModel* reference = models_[0]->stepped();
    const SteppedModel* tested = models_[side]->stepped();
    if (reference == nullptr || tested == nullptr) return;
    const std::vector<InputSet> reference_inputs = few_inputs(0, options_.layer_samples);
    const std::vector<InputSet> tested_inputs = few_inputs(side, options_.layer_samples);
    candidate.tensor_samples = tested_inputs.size();
    ModelPair pair(*reference, *tested);
    for (size_t i = 0; i < tested_inputs.size(); ++i) {
      if (options_.progress) options_.progress(static_cast<double>(i) / tested_inputs.size(), "comparing the layers");
      pair.call(reference_inputs[i], tested_inputs[i], options_.cancelled);
    }
    candidate.sparing = find_costly_layers(*reference, *tested, pair, reference_inputs, options_);
    candidate.sparing.code = sparing_code(*reference, pair.weights(), candidate.sparing.layers);
    candidate.tensors = finish_rows(tested->flow, std::move(pair.rows()));
  }

  void measure_times(const std::vector<std::vector<InputSet>>& inputs) {
    models_.clear();
    std::vector<TimedModel> timed;
    for (size_t side = 0; side < sides_.size(); ++side) {
      if (!sides_[side].is_model()) continue;
      timed.push_back({Model(sides_[side].path, in(measured(side).timed_precision))});
      for (const InputSet& set : inputs[side])
        timed.back().inputs.push_back(adapted(timed.back().model.function(), set).tensors);
    }
    const std::vector<double> times = time_calls(timed, options_);
    for (size_t side = 0, next = 0; side < sides_.size(); ++side) {
      if (sides_[side].is_model()) measured(side).call_ms = times[next++];
    }
  }

  std::span<const Side> sides_;
  const Samples& samples_;
  const CompareOptions& options_;
  std::vector<std::optional<ComparedModel>> models_;
  Comparison result_;
};

}  // namespace

Comparison compare(std::span<const Side> sides, const Samples& samples, const CompareOptions& options) {
  check_comparable(sides, samples, options);
  return Comparer(sides, samples, options).run();
}

}  // namespace milrun::diagnose
