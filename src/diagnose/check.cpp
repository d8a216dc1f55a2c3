// `check` runs a model op by op in fp16 and in fp32 (side_by_side.h), while a FaultTracker compares each pair of
// results. This file turns what the tracker has gathered into a report: the findings, the rankings, and the ops to keep
// in fp32.
#include "diagnose/check.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <unordered_map>

#include "diagnose/findings.h"
#include "diagnose/half_precision.h"
#include "diagnose/keep_fp32.h"
#include "diagnose/report_text.h"
#include "diagnose/side_by_side.h"

namespace milrun::diagnose {
namespace {

constexpr auto kUnrounded = runtime::CompiledFunction::Decisions::kUnrounded;

/// The range of a dense constant, or of the scales and tables of a compressed one.
Difference range_of(const Constant& constant) {
  if (!is_float(constant.dtype)) return {};
  if (constant.as<Dense>() != nullptr) return measure(constant, constant);
  Difference range;
  for (const Constant* part : constant.parts()) {
    if (part != nullptr) range.merge(range_of(*part));
  }
  return range;
}

std::vector<Difference> ranges_of_constants(const Dataflow& flow) {
  std::vector<Difference> ranges(flow.function().values.size());
  std::unordered_map<const Constant*, ValueId> measured;
  for (ValueId id = 0; id < std::ssize(ranges); ++id) {
    const Constant* constant = flow.function().constant(id);
    if (constant == nullptr || flow.readers(id).empty()) continue;
    const auto [first, is_new] = measured.emplace(constant, id);
    ranges[id] = is_new ? range_of(*constant) : ranges[first->second];
  }
  return ranges;
}

/// All infinite constants, if one of them has caused a fault. The reference reads the same constants and gets the same
/// NaNs, so it has to run again with finite values in their place.
std::vector<ValueId> constants_to_restore(const Dataflow& flow, const FaultTracker& tracker) {
  const auto is_infinite = [&](ValueId id) {
    return id != kNoValue && flow.value(id).constant && flow.is_fp16(id) && tracker.totals()[id].infinite > 0;
  };
  std::vector<ValueId> restored;
  if (std::ranges::none_of(tracker.events(),
                           [&](const Event& event) { return event.harm != kNoValue && is_infinite(event.cause); }))
    return restored;
  for (ValueId id = 0; id < std::ssize(tracker.totals()); ++id) {
    if (is_infinite(id)) restored.push_back(id);
  }
  return restored;
}

/// The positions of the few highest scores above `floor`.
std::vector<size_t> highest(const std::vector<double>& scores, double floor) {
  std::vector<size_t> order;
  for (size_t i = 0; i < scores.size(); ++i) {
    if (scores[i] > floor) order.push_back(i);
  }
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-scores[i], i); });
  order.resize(std::min(order.size(), kRanked));
  return order;
}

std::vector<double> falls_of(const Dataflow& flow, const std::vector<Difference>& totals) {
  std::vector<std::optional<double>> snr_db(totals.size());
  for (size_t id = 0; id < totals.size(); ++id) {
    if (totals[id].count > 0) snr_db[id] = totals[id].snr_db();
  }
  return accuracy_falls(flow, snr_db);
}

/// Whether accuracy falls most at a decision that differed, or at an op that reads one. Only then may the decision
/// excuse an inaccurate output, since in a large tensor some element is nearly always close to a threshold.
bool falls_most_at_decision(const Dataflow& flow, const FaultTracker& tracker) {
  const std::vector<double> falls = falls_of(flow, tracker.totals());
  const auto worst = static_cast<ValueId>(std::ranges::max_element(falls) - falls.begin());
  return std::ranges::any_of(tracker.events(), [&](const Event& event) {
    return event.kind == Event::Kind::kDecision &&
           (event.value == worst || std::ranges::count(flow.readers(event.value), flow.producer(worst)) > 0);
  });
}

/// Adds the tensors and their rankings to the report, and returns the id of each tensor.
std::vector<ValueId> add_tensors(const Dataflow& flow, const std::vector<Difference>& totals, Report& report) {
  const std::vector<double> falls = falls_of(flow, totals);
  std::vector<ValueId> ids = flow.function().body.params;
  for (const ir::Op* op : flow.ops()) ids.insert(ids.end(), op->outputs.begin(), op->outputs.end());
  std::erase_if(ids, [&](ValueId id) { return totals[id].count == 0 || !is_float(flow.value(id).type.dtype); });

  std::vector<double> peaks;
  std::vector<double> tensor_falls;
  for (const ValueId id : ids) {
    report.tensors.push_back({.site = site_of(flow, id),
                              .dtype = flow.value(id).type.dtype,
                              .values = totals[id],
                              .peak = peak_of(id, flow, totals[id]),
                              .fall_db = falls[id]});
    const ir::Op* op = flow.producer(id);
    const bool is_copy =
        op != nullptr && passes::moves_or_casts(*op) &&
        std::ranges::any_of(flow.operands(*op), [&](ValueId operand) { return flow.is_fp16(operand); });
    peaks.push_back(flow.is_fp16(id) && !is_copy ? report.tensors.back().peak : 0);
    tensor_falls.push_back(falls[id]);
  }
  report.least_headroom = highest(peaks, 0);
  report.largest_falls = highest(tensor_falls, kNotableFallDb);
  return ids;
}

/// Reports an output that is below `min_snr_db`, though no value has overflowed or underflowed.
std::optional<Finding> judge_accuracy(const Report& report, const Dataflow& flow, const FaultTracker& tracker,
                                      double min_snr_db) {
  const ir::Function& function = flow.function();
  const bool blames_decision = falls_most_at_decision(flow, tracker);
  std::optional<Finding> finding;
  for (const TensorReport& output : report.outputs) {
    if (!is_float(output.dtype) || output.values.snr_db().value_or(-kExactDb) >= min_snr_db) continue;
    const ValueId id = value_named(function, function.body.results, output.site.name);
    const bool is_reordered = tracker.is_reordered(id) || (tracker.follows_decision(id) && blames_decision);
    if (finding && (is_reordered || finding->severity == Severity::kFault)) continue;
    const TensorReport& worst = report.largest_falls.empty() ? output : report.tensors[report.largest_falls[0]];
    finding = {is_reordered ? Severity::kWarning : Severity::kFault, "accuracy", worst.site};
    finding->values = worst.values;
    finding->message = fmt::format("The output '{}' ({}) is below the limit of {} dB.", output.site.name,
                                   accuracy(output.values), number(min_snr_db));
    if (worst.fall_db > 0)
      finding->message +=
          fmt::format(" Accuracy falls most here: by {:.1f} dB, to {}.", worst.fall_db, accuracy(worst.values));
    if (is_reordered)
      finding->message +=
          " A decision, a ranking, a branch or a random draw before that output differs, which may explain it.";
    finding->remedy =
        "Keep it and the ops before it in fp32. Look for a difference of nearly equal values, or a large "
        "angle or exponent.";
  }
  return finding;
}

/// No op of a NeuralNetwork can be kept in fp32, so any remedy that says so is replaced.
void advise_for_network(Finding& finding) {
  if (finding.remedy.find("fp32") == std::string::npos) return;
  finding.remedy =
      "A NeuralNetwork cannot keep single layers in fp32. Load it with the compute units CPU_ONLY, which use fp32; or "
      "make an fp32 ML Program of it with 'milrun convert'; or rescale the weights or the inputs in the source.";
}

void apply_scopes(const std::map<std::string, std::string>& scopes, Report& report) {
  const auto apply = [&](Site& site) {
    if (const auto found = scopes.find(site.name); found != scopes.end()) site.scope = found->second;
  };
  for (TensorReport& tensor : report.tensors) apply(tensor.site);
  for (Finding& finding : report.findings) {
    apply(finding.site);
    if (finding.cause) apply(*finding.cause);
  }
}

}  // namespace

struct Checker::Impl {
  Impl(const std::filesystem::path& path, const Options& options)
      : model(path, options),
        threads(options.threads),
        tested(model, as_run_in_fp16(model), {.precision = Precision::kFp16, .threads = threads}),
        reference(model, reference_of(model.function), {.precision = Precision::kFp32, .threads = threads}, kUnrounded),
        flow(tested.function()),
        constants(ranges_of_constants(flow)) {}

  Observations observe(const Samples& samples, const CheckOptions& options) const {
    Observations seen = run_side_by_side(tested, reference, flow, {flow, constants}, samples, options);
    const std::vector<ValueId> restored = constants_to_restore(flow, seen.tracker);
    if (restored.empty()) return seen;
    const Runner finite(model, reference_of(model.function, restored),
                        {.precision = Precision::kFp32, .threads = threads}, kUnrounded);
    return run_side_by_side(tested, finite, flow, {flow, constants}, samples, options);
  }

  LoadedModel model;
  int threads;
  Runner tested;
  Runner reference;
  Dataflow flow;
  std::vector<Difference> constants;
};

Checker::Checker(const std::filesystem::path& path, const Options& options)
    : impl_(std::make_shared<const Impl>(path, options)) {}

Report Checker::check(const Samples& samples, const CheckOptions& options) const {
  if (samples.count == 0) fail_input("{}: there is no input set to check", impl_->model.name);
  if (std::isnan(options.min_snr_db)) fail_input("the least accuracy must be a number of dB, not NaN");
  const Dataflow& flow = impl_->flow;
  const FunctionInfo& info = flow.function().info;
  const Observations seen = impl_->observe(samples, options);

  Report report{impl_->model.name, info.name, samples.count, findings_of(flow, seen.tracker, samples)};
  const std::vector<ValueId> ids = add_tensors(flow, seen.tracker.totals(), report);
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    if (seen.outputs[i].count == 0) continue;
    report.outputs.push_back(
        {{"output", info.outputs[i].name}, info.outputs[i].dtype, seen.outputs[i], seen.outputs[i].peak()});
    report.worst_calls.push_back(seen.worst_calls[i]);
  }
  // A NeuralNetwork's reference has the weights as they were before the rounding.
  const bool is_network = flow.function().is_neural_network;
  if (!is_network) report.lost_constants = lost_constants(flow, seen.tracker);
  if (seen.failure) report.findings.push_back(*seen.failure);
  if (report.count(Severity::kFault) == 0) {
    for (const auto& [name, finding] : seen.unscored) report.findings.push_back(finding);
  }
  ValueId inexact = kNoValue;
  if (report.count(Severity::kFault) == 0) {
    if (std::optional<Finding> finding = judge_accuracy(report, flow, seen.tracker, options.min_snr_db)) {
      report.findings.push_back(std::move(*finding));
      if (!report.largest_falls.empty()) inexact = ids[report.largest_falls[0]];
    }
  }
  std::ranges::sort(report.findings, {}, [](const Finding& finding) {
    return std::tie(finding.severity, finding.site.position, finding.site.name, finding.kind);
  });
  if (is_network) {
    std::ranges::for_each(report.findings, advise_for_network);
  } else if (report.count(Severity::kFault) > 0) {
    report.ops_to_keep = ops_to_keep(flow, seen.tracker, inexact);
  }
  if (!report.ops_to_keep.empty()) report.remedy_code = selector_code(report.ops_to_keep);
  apply_scopes(options.scopes, report);
  return report;
}

}  // namespace milrun::diagnose
