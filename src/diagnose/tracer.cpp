#include "diagnose/tracer.h"

#include <algorithm>

#include "kernels/decode.h"
#include "passes/round_decisions.h"

namespace milrun::diagnose {
namespace {

using Kind = Event::Kind;

/// An error of this share of a tensor's peak is harm. Rounding alone gives about a hundredth of it.
constexpr double kHarmfulError = 0.05;
/// An infinity that has turned finite shows its harm within so many ops: `rsqrt` gives 0, and the next product is off.
constexpr int kProbation = 4;
constexpr size_t kMostSuspects = 8;
/// The epsilon of BERT, and the smallest in common use.
constexpr float kTinyEpsilon = 1e-12F;

double flushed_share(const Difference& seen) {
  return static_cast<double>(seen.flushed) / static_cast<double>(std::max<int64_t>(seen.count, 1));
}

/// Whether a norm's result would be another with a far smaller epsilon.
bool rests_on_epsilon(Moment norm) {
  const Replacement tiny{"epsilon", make_float(kTinyEpsilon)};
  const ConstantPtr other = rerun(norm, {&tiny, 1});
  const TensorRef words = TensorRef::dense(DType::kFp32, other->shape, kernels::words_of(*other));
  return measure(words, norm.table[norm.op().outputs[0]]).relative_error() > kHarmfulError;
}

bool ranks(const ir::Op& op) {
  return is_one_of(op, {"topk", "argsort", "reduce_argmax", "reduce_argmin", "non_zero"}) ||
         op.kind.find("suppress") != std::string::npos;
}

/// Some decisions pass their operand's rounding on, so only a jump counts.
bool decided_otherwise(const ir::Op& op, const Difference& seen) {
  return is_one_of(op, {"mod", "range_1d", "thresholded_relu"}) ? seen.relative_error() > kHarmfulError
                                                                : seen.unequal > 0;
}

}  // namespace

Tracer::Tracer(const Dataflow& flow, const std::vector<Difference>& constants)
    : flow_(flow),
      exact_decisions_(passes::exact_decisions(flow.function())),
      latest_(constants),
      totals_(constants),
      traces_(constants.size()) {}

void Tracer::begin_call(size_t input_set) {
  input_set_ = input_set;
  last_seen_ = kNoValue;
  for (ValueId id = 0; id < std::ssize(traces_); ++id) {
    if (flow_.value(id).type.kind == ir::ValueKind::kState) continue;
    const bool is_infinite = flow_.value(id).constant && latest_[id].reference_not_finite > 0;
    traces_[id] = {.infinity = is_infinite ? id : kNoValue};
  }
}

void Tracer::see_input(ValueId id, const Difference& seen) { see(id, seen, {}, std::nullopt); }

void Tracer::see_step(Moment tested, std::optional<Moment> reference) {
  const ir::Op& op = tested.op();
  Trace trace = inherit(flow_.operands(op));
  if (op.outputs.empty()) {
    const ValueId state = op.arg("input");
    if (trace.is_spoilt) convict(trace, state);
    traces_[state] = {
        .is_damaged = trace.is_damaged, .is_reordered = trace.is_reordered, .follows_decision = trace.follows_decision};
    return;
  }
  has_diverged_ = has_diverged_ || !reference;
  std::vector<std::optional<Difference>> results;
  for (const ValueId id : op.outputs) {
    const ops::Operand& result = tested.table[id];
    std::optional<Difference>& seen = results.emplace_back();
    if (!reference || flow_.value(id).type.kind != ir::ValueKind::kTensor || result.dtype == DType::kString) continue;
    if (result.shape == reference->table[id].shape) seen = measure(reference->table[id], result);
    const bool chose_otherwise = seen && seen->noise > 0 && (tested.step->binding.def->random || ranks(op)) &&
                                 (op.kind != "topk" || !result.is_float());
    if (chose_otherwise && ranks(op) && trace.is_spoilt && !trace.is_reordered) {
      // Masked scores tie by design, but those that have overflowed upwards have lost their order.
      const auto has_lost_order = [&](ValueId x) { return latest_[x].positive_infinite + latest_[x].nans > 0; };
      if (std::ranges::any_of(flow_.operands(op), has_lost_order)) convict(trace, id);
    }
    if (seen && passes::is_decision(op, flow_.function())) see_decision(op, *seen, trace);
    trace.is_reordered = trace.is_reordered || !seen || chose_otherwise;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]) {
      see(op.outputs[i], *results[i], trace, reference);
    } else {
      traces_[op.outputs[i]] = trace;
    }
  }
}

void Tracer::see_decision(const ir::Op& op, const Difference& seen, Trace& trace) {
  const bool is_news = trace.suspects.empty() && !trace.is_damaged && !trace.is_reordered;
  if (!is_news || !decided_otherwise(op, seen)) return;
  const ValueId id = op.outputs[0];
  const bool is_wrong_in_fp16 = exact_decisions_.contains(id);
  record({.kind = Kind::kDecision, .value = id, .seen = seen, .harm = is_wrong_in_fp16 ? id : kNoValue});
  (is_wrong_in_fp16 ? trace.is_damaged : trace.follows_decision) = true;
}

void Tracer::see_output(ValueId id, const Difference& seen) {
  Trace trace = inherit(flow_.sources(id));
  if (trace.is_spoilt) return convict(trace, id);
  // Scores that rule a class out are -inf by design.
  if (trace.infinity != kNoValue && flow_.value(trace.infinity).constant && seen.positive_infinite > 0)
    record({.kind = Kind::kConstant, .value = trace.infinity, .seen = latest_[trace.infinity], .harm = id});
}

ValueId Tracer::see_failure() {
  if (last_seen_ == kNoValue) return kNoValue;
  convict(traces_[last_seen_], last_seen_);
  return last_seen_;
}

bool Tracer::is_reordered(ValueId id) const { return has_diverged_ || inherit(flow_.sources(id)).is_reordered; }

Tracer::Trace Tracer::inherit(std::span<const ValueId> ids) const {
  Trace sum{.distance = kProbation};
  for (const ValueId id : ids) {
    const Trace& trace = traces_[id];
    for (const size_t suspect : trace.suspects) {
      if (sum.suspects.size() < kMostSuspects && std::ranges::find(sum.suspects, suspect) == sum.suspects.end())
        sum.suspects.push_back(suspect);
    }
    if (!trace.suspects.empty()) sum.distance = std::min(sum.distance, trace.distance);
    sum.is_spoilt = sum.is_spoilt || trace.is_spoilt;
    sum.is_damaged = sum.is_damaged || trace.is_damaged;
    sum.is_reordered = sum.is_reordered || trace.is_reordered;
    sum.follows_decision = sum.follows_decision || trace.follows_decision;
    if (sum.infinity == kNoValue) sum.infinity = trace.infinity;
  }
  return sum;
}

void Tracer::see(ValueId id, const Difference& seen, Trace trace, std::optional<Moment> reference) {
  latest_[id] = seen;
  totals_[id].merge(seen);
  last_seen_ = id;
  const std::optional<Event> event = trace.is_spoilt || trace.is_damaged ? std::nullopt : detect(id, trace, reference);
  if (event) {
    trace.suspects = {record(*event)};
    trace.distance = 0;
    trace.is_damaged = event->harm != kNoValue;
  } else if (seen.infinite > 0 && !trace.is_spoilt && trace.infinity == kNoValue) {
    trace.infinity = id;
  }
  if (seen.infinite == 0) trace.infinity = kNoValue;
  const bool is_zeroed = trace.is_spoilt && is_zeroed_by_divisor(id, trace);
  trace.is_spoilt = (event || trace.is_spoilt) &&
                    (seen.broken > 0 || seen.nans > 0 || (seen.infinite > 0 && trace.infinity == kNoValue));

  if (trace.is_spoilt) {
    trace.distance = 0;
  } else if (!trace.suspects.empty() && !flow_.is_exponent(id)) {
    double allowed = kHarmfulError;
    for (const size_t suspect : trace.suspects) allowed = std::max(allowed, 4 * recurrences_[suspect].error_before);
    const ir::Op* op = flow_.producer(id);
    if ((is_zeroed || seen.relative_error() > allowed) && !trace.is_reordered) {
      convict(trace, id);
    } else if (op != nullptr && !only_moves(*op) && ++trace.distance > kProbation) {
      trace.suspects.clear();
    }
  }
  traces_[id] = std::move(trace);
}

std::optional<Event> Tracer::detect(ValueId id, const Trace& trace, std::optional<Moment> reference) const {
  const Difference& seen = latest_[id];
  const ir::Op* op = flow_.producer(id);
  if (op != nullptr) {
    // The zero that an infinity has turned into is no fault of its own.
    const bool follows_infinity =
        std::ranges::any_of(trace.suspects, [&](size_t suspect) { return recurrences_[suspect].seen.infinite > 0; });
    if (const std::optional<Divisor> divisor = divisor_of(*op, flow_, latest_); divisor && !follows_infinity) {
      if (std::optional<Event> event = detect_at_divisor(id, *divisor)) return event;
    }
    if (const ValueId epsilon = lost_epsilon_of_norm(*op, flow_); epsilon != kNoValue && rests_on_epsilon(*reference))
      return Event{.kind = Kind::kEpsilon,
                   .value = id,
                   .cause = epsilon,
                   .seen = seen,
                   .seen_before = latest_[flow_.operand(*op, "x")],
                   .harm = id};
  }
  if (seen.nans > 0) return Event{.kind = Kind::kNan, .value = id, .cause = trace.infinity, .seen = seen};
  // An infinite operand explains an infinity in both precisions, and one that fp32 holds as a huge number.
  const bool is_explained = trace.infinity != kNoValue && (seen.broken == 0 || seen.high >= -kMaskLevel);
  const bool is_made =
      seen.broken > 0 || (op != nullptr && !only_moves(*op) && seen.reference_not_finite > 0 && seen.infinite > 0);
  if (is_made && !is_explained) return Event{.kind = Kind::kOverflow, .value = id, .seen = seen};
  return std::nullopt;
}

std::optional<Event> Tracer::detect_at_divisor(ValueId id, const Divisor& divisor) const {
  const Difference& source = latest_[divisor.source()];
  Event event{
      .kind = Kind::kEpsilon, .value = id, .cause = divisor.epsilon, .seen = latest_[id], .seen_before = source};
  if (divisor.rests_on_lost_epsilon(source)) {
    // Both precisions use the same epsilon, so no comparison would show the harm. Logarithms of spectra are often
    // given this very epsilon on purpose.
    if (divisor.use == Divisor::Use::kDivision) event.harm = id;
    return event;
  }
  const bool fails = event.seen.infinite > 0 || event.seen.nans > 0;
  if (fails && divisor.epsilon_is_lost && source.zeros > 0) return event;
  if (const ValueId start = start_of_underflow(divisor.source()); start != kNoValue) {
    event.kind = Kind::kUnderflow;
    event.cause = start;
    event.seen_before = latest_[start];
    return event;
  }
  if (fails && source.zeros > 0 && divisor.use != Divisor::Use::kRoot) {
    event.kind = Kind::kZero;
    event.cause = divisor.source();
    return event;
  }
  if (divisor.epsilon_is_lost && divisor.use == Divisor::Use::kLogarithm && source.zeros > 0) return event;
  return std::nullopt;
}

/// Whether dividing by an infinity gave zeros for values that fp16 could hold. Next to the tensor's peak they may be
/// small, and yet be all of a row.
bool Tracer::is_zeroed_by_divisor(ValueId id, const Trace& trace) const {
  const ir::Op* op = flow_.producer(id);
  if (op == nullptr || latest_[id].flushed <= latest_[id].vanishing) return false;
  const std::optional<Divisor> divisor = divisor_of(*op, flow_, latest_);
  if (!divisor || divisor->use != Divisor::Use::kDivision || latest_[divisor->path.front()].broken == 0) return false;
  // A sigmoid that is spelled out relies on 1 / (1 + exp(x)) becoming zero.
  return std::ranges::any_of(trace.suspects, [&](size_t suspect) {
    const ir::Op* origin = flow_.producer(recurrences_[suspect].value);
    return origin == nullptr || !is_one_of(*origin, {"exp", "exp2"});
  });
}

/// Follows a tensor's lost values upstream, to the first tensor in which they were too small for fp16.
ValueId Tracer::start_of_underflow(ValueId id) const {
  ValueId start = kNoValue;
  while (id != kNoValue && latest_[id].flushed > 0) {
    if (latest_[id].vanishing > 0) start = id;
    const ir::Op* op = flow_.producer(id);
    if (op == nullptr) break;
    // Any large tensor loses a value or two, which explains nothing. Ids fall upstream, except around a loop.
    const auto operands = flow_.operands(*op);
    const auto found = std::ranges::find_if(operands, [&](ValueId operand) {
      return operand < id && flushed_share(latest_[operand]) >= flushed_share(latest_[id]) / 2;
    });
    id = found == operands.end() ? kNoValue : *found;
  }
  return start;
}

size_t Tracer::record(Event event) {
  event.input_set = input_set_;
  // What a divisor has lost to underflow is the event itself.
  if (const ir::Op* op = flow_.producer(event.value); op != nullptr && event.kind != Kind::kUnderflow) {
    for (const ValueId id : flow_.operands(*op))
      event.error_before = std::max(event.error_before, latest_[id].relative_error());
  }
  const auto [known, is_new] = known_.emplace(std::pair(event.value, event.kind), events_.size());
  const size_t index = known->second;
  if (is_new) {
    events_.push_back(event);
    recurrences_.emplace_back();
  }
  if (events_[index].harm == kNoValue && event.harm != kNoValue) events_[index] = event;
  recurrences_[index] = event;
  return index;
}

void Tracer::convict(Trace& trace, ValueId harm) {
  // Masks that overflow to -inf are common and mostly harmless, so any other suspect is the likelier one.
  const auto is_mask = [&](size_t suspect) {
    const Event& event = recurrences_[suspect];
    return flow_.is_exponent(event.value) && event.seen.positive_infinite == 0 && event.seen.nans == 0;
  };
  if (!std::ranges::all_of(trace.suspects, is_mask)) std::erase_if(trace.suspects, is_mask);
  for (const size_t suspect : std::exchange(trace.suspects, {})) {
    if (events_[suspect].harm != kNoValue) continue;
    events_[suspect] = recurrences_[suspect];
    events_[suspect].harm = harm;
  }
  trace.is_spoilt = false;
  trace.is_damaged = true;
}

}  // namespace milrun::diagnose
