#include "diagnose/side_by_side.h"

#include <algorithm>
#include <limits>

#include "diagnose/report_text.h"
#include "kernels/decode.h"

namespace milrun::diagnose {
namespace {

ConstantPtr without_infinities(const Constant& constant) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  std::vector<float> values(constant.shape.count());
  kernels::decode_floats(constant, 0, std::ssize(values), values.data());
  for (float& value : values) value = std::clamp(value, -kLargest, kLargest);
  return make_floats(constant.shape, values);
}

/// Keeps a stepped call at the same step as another call of the same function.
class Follower {
 public:
  Follower(SteppedCall& call, const Dataflow& flow) : call_(call), flow_(flow) {}

  /// Nothing if a loop or a branch took another way. The two meet again at the next op outside it.
  std::optional<Snapshot> match(const ir::Op& op) {
    if (op.outputs.empty()) return std::nullopt;
    const ValueId id = op.outputs[0];
    if (!waiting_) advance();
    while (waiting_ && waiting_->op().outputs[0] != id && !flow_.is_nested(id)) advance();
    if (!waiting_ || waiting_->op().outputs[0] != id) return std::nullopt;
    return std::exchange(waiting_, std::nullopt);
  }

 private:
  void advance() {
    waiting_ = call_.next();
    while (waiting_ && waiting_->op().outputs.empty()) waiting_ = call_.next();
  }

  SteppedCall& call_;
  const Dataflow& flow_;
  std::optional<Snapshot> waiting_;
};

/// Judges an output that a ratio in dB cannot: one of integers, or one for which the two runs took different ways.
std::optional<Finding> judge_unscored(const Tensor& expected, const Tensor& output, bool is_reordered) {
  const bool has_same_shape = output.shape() == expected.shape();
  if (has_same_shape && !is_reordered && is_float(output.dtype())) return std::nullopt;
  const Difference own = measure(output, output);
  const Difference reference = measure(expected, expected);
  Finding finding{.severity = Severity::kWarning, .kind = "accuracy", .values = own};
  finding.remedy = "A near tie or a threshold may explain it. If not, keep the ops that lead to it in fp32.";
  if (own.reference_not_finite > 0 && reference.reference_not_finite + reference.masked == 0) {
    finding.severity = Severity::kFault;
    finding.kind = own.nans > 0 ? "nan" : "overflow";
    finding.message = fmt::format(
        "It is not finite in {} of {}, in fp16 alone. The two runs took different ways, so the op is not known.",
        own.reference_not_finite, counted(own.count, "value"));
    finding.remedy = "Find the op with 'run --precision fp16' and taps, and keep it in fp32.";
  } else if (!has_same_shape) {
    finding.message = fmt::format("It has shape {} in fp16 and {} in fp32, so it is not measured.",
                                  Shape::of(output.shape()), Shape::of(expected.shape()));
  } else {
    finding.values = measure(expected, output);
    if (is_float(output.dtype()) || finding.values.noise == 0) return std::nullopt;
    finding.message = fmt::format("Its whole numbers differ, by up to {}.", number(finding.values.largest_error));
  }
  return finding;
}

}  // namespace

ir::Function reference_of(ir::Function function, std::span<const ValueId> restored) {
  const auto widen = [](DType& dtype) { dtype = dtype == DType::kFp16 ? DType::kFp32 : dtype; };
  for (auto* features : {&function.info.inputs, &function.info.states, &function.info.outputs}) {
    for (Feature& feature : *features) widen(feature.dtype);
  }
  for (const ValueId id : function.body.params) widen(function.values[id].type.dtype);
  for (const ValueId id : restored) {
    // A compressed constant has no value until its function is verified.
    if (ConstantPtr& constant = function.values[id].constant) constant = without_infinities(*constant);
  }
  return function;
}

ValueId value_named(const ir::Function& function, std::span<const ValueId> among, const std::string& name) {
  return *std::ranges::find(among, name, [&](ValueId id) { return function.values[id].name; });
}

Observations run_side_by_side(const Runner& tested, const Runner& reference, const Dataflow& flow, FaultTracker tracker,
                              const Samples& samples, const CheckOptions& options) {
  const ir::Function& function = tested.function();
  const FunctionInfo& info = function.info;
  // All sets are validated first, so that a bad one is not found only after minutes of work.
  for (size_t set = 1; set < samples.count; ++set) {
    if (options.cancelled && options.cancelled()) throw Error(Error::Kind::kCancelled, "the check was cancelled");
    if (options.progress) options.progress(static_cast<double>(set) / samples.count, "reading the inputs");
    tested.accept(samples.at(set));
  }
  std::vector<StateBuffer> tested_states = tested.make_states(options.state);
  std::vector<StateBuffer> reference_states = reference.make_states(options.state);
  Observations seen{std::move(tracker), std::vector<Difference>(info.outputs.size()),
                    std::vector<WorstCall>(info.outputs.size())};

  for (size_t set = 0; set < samples.count; ++set) {
    if (options.progress) options.progress(static_cast<double>(set) / samples.count, "checking");
    const InputSet inputs = samples.at(set);
    const std::vector<Tensor> tested_inputs = tested.accept(inputs);
    const std::vector<Tensor> reference_inputs = reference.accept(inputs);
    seen.tracker.begin_call(set);
    for (size_t i = 0; i < info.inputs.size(); ++i) {
      const ValueId id = value_named(function, function.body.params, info.inputs[i].name);
      seen.tracker.observe_input(id, measure(reference_inputs[i], tested_inputs[i].to(function.type(id).dtype)));
    }

    SteppedCall reference_call(reference, reference_inputs, reference_states, options.cancelled);
    Follower follower(reference_call, flow);
    TensorMap outputs;
    try {
      outputs = tested.call(
          tested_inputs, tested_states,
          [&](Snapshot snapshot) { seen.tracker.observe_step(snapshot, follower.match(snapshot.op())); },
          options.cancelled);
    } catch (const Error& error) {
      if (error.kind() == Error::Kind::kCancelled || error.kind() == Error::Kind::kEnvironment) throw;
      reference_call.finish();
      const ValueId last = seen.tracker.observe_failure();
      seen.failure = {.kind = "failure",
                      .site = last == kNoValue ? Site{.op = "the program"} : site_of(flow, last),
                      .input_set = inputs.name,
                      .message = fmt::format("After it, the call fails in fp16 and not in fp32: {}.", error.what()),
                      .remedy = "Compute indices and sizes as integers in the source, or keep their ops in fp32."};
      break;
    }
    const TensorMap expected = reference_call.finish();
    for (size_t i = 0; i < info.outputs.size(); ++i) {
      const std::string& name = info.outputs[i].name;
      const ValueId id = value_named(function, function.body.results, name);
      if (auto finding = judge_unscored(expected.at(name), outputs.at(name), seen.tracker.is_reordered(id))) {
        finding->site = {"output", name};
        finding->input_set = inputs.name;
        Finding& worst = seen.unscored.try_emplace(name, *finding).first->second;
        if (finding->severity < worst.severity) worst = *finding;
      }
      if (outputs.at(name).shape() != expected.at(name).shape()) continue;
      const Difference difference = measure(expected.at(name), outputs.at(name));
      seen.outputs[i].merge(difference);
      WorstCall& worst = seen.worst_calls[i];
      // An output with a NaN has no ratio, and an empty optional compares as less than any number.
      if (worst.values.count == 0 || difference.snr_db() < worst.values.snr_db()) worst = {inputs.name, difference};
      seen.tracker.observe_output(id, difference);
    }
  }
  return seen;
}

}  // namespace milrun::diagnose
