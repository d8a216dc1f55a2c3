#include "diagnose/fault_tracker.h"

#include <algorithm>

#include "kernels/decode.h"
#include "ops/registry.h"
#include "passes/round_decisions.h"

namespace milrun::diagnose {
namespace {

using Kind = Event::Kind;

/// An error of this share of a tensor's peak is harm. Rounding alone gives about a hundredth of it.
constexpr double kHarmfulError = 0.05;
/// An infinity that has turned finite shows its harm within this many ops. For example, its `rsqrt` is 0, and the
/// multiplication after that is wrong.
constexpr int kHarmWindow = 4;
constexpr size_t kMostSuspects = 8;
/// The epsilon of BERT, and the smallest in common use.
constexpr float kTinyEpsilon = 1e-12F;

double flushed_share(const Difference& seen) {
  return static_cast<double>(seen.flushed) / static_cast<double>(std::max<int64_t>(seen.count, 1));
}

/// Whether a norm's result would be different with a far smaller epsilon.
bool rests_on_epsilon(Snapshot norm) {
  const auto is_epsilon = [](const ops::Param& param) { return param.has(ops::kEpsilon); };
  const Replacement tiny{std::ranges::find_if(norm.step->def().params, is_epsilon)->name.text,
                         make_float(kTinyEpsilon)};
  const ConstantPtr other = rerun(norm, {&tiny, 1});
  const TensorRef words = TensorRef::dense(DType::kFp32, other->shape, kernels::words_of(*other));
  return measure(words, norm.table[norm.op().outputs[0]]).relative_error() > kHarmfulError;
}

bool ranks(const ir::Op& op) { return ops::has_trait(op, ops::kRanks); }

/// Whether a difference in this result means that the two runs have chosen other elements. The values that `topk`
/// reduces its operand to differ by rounding even if the choice is the same, so only its indices count.
bool shows_choice(const ir::Op& op, const ops::Operand& result) {
  return ops::has_trait(op, ops::kRandom | ops::kRanks) && !(ops::has_trait(op, ops::kReduction) && result.is_float());
}

bool is_exponential(const ir::Op& op) {
  return ops::has_trait(op, ops::kElementwise) && ops::operand_with_role(op, ops::kExponent) != kNoValue;
}

/// The result of a decision such as `mod` also carries its operand's rounding error, so there only a jump counts.
bool decided_otherwise(const ir::Op& op, const Difference& seen) {
  return ops::has_trait(op, ops::kPiecewise) ? seen.relative_error() > kHarmfulError : seen.unequal > 0;
}

}  // namespace

FaultTracker::FaultTracker(const Dataflow& flow, const std::vector<Difference>& constants)
    : flow_(flow),
      exact_decisions_(passes::exact_decisions(flow.function())),
      latest_(constants),
      totals_(constants),
      taints_(constants.size()) {}

void FaultTracker::begin_call(size_t input_set) {
  input_set_ = input_set;
  last_seen_ = kNoValue;
  for (ValueId id = 0; id < std::ssize(taints_); ++id) {
    if (flow_.value(id).type.kind == ir::ValueKind::kState) continue;
    const bool is_infinite = flow_.value(id).constant && latest_[id].reference_not_finite > 0;
    taints_[id] = {.infinity = is_infinite ? id : kNoValue};
  }
}

void FaultTracker::observe_input(ValueId id, const Difference& seen) { observe(id, seen, {}, std::nullopt); }

void FaultTracker::observe_step(Snapshot tested, std::optional<Snapshot> reference) {
  const ir::Op& op = tested.op();
  Taint taint = inherit(flow_.operands(op));
  if (op.outputs.empty()) {
    const ValueId state = ops::operand_with_role(op, ops::kState);
    if (taint.is_non_finite) blame_suspects(taint, state);
    taints_[state] = {.follows_fault = taint.follows_fault,
                      .is_reordered = taint.is_reordered,
                      .follows_decision = taint.follows_decision};
    return;
  }
  has_diverged_ = has_diverged_ || !reference;
  std::vector<std::optional<Difference>> results;
  for (const ValueId id : op.outputs) {
    const ops::Operand& result = tested.table[id];
    std::optional<Difference>& seen = results.emplace_back();
    if (!reference || flow_.value(id).type.kind != ir::ValueKind::kTensor || result.dtype == DType::kString) continue;
    if (result.shape == reference->table[id].shape) seen = measure(reference->table[id], result);
    const bool chose_otherwise = seen && seen->noise > 0 && shows_choice(op, result);
    if (chose_otherwise && ranks(op) && taint.is_non_finite && !taint.is_reordered) {
      // Masked scores tie by design, but those that have overflowed upwards have lost their order.
      const auto has_lost_order = [&](ValueId x) { return latest_[x].positive_infinite + latest_[x].nans > 0; };
      if (std::ranges::any_of(flow_.operands(op), has_lost_order)) blame_suspects(taint, id);
    }
    if (seen && passes::is_decision(op, flow_.function())) observe_decision(op, *seen, taint);
    taint.is_reordered = taint.is_reordered || !seen || chose_otherwise;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]) {
      observe(op.outputs[i], *results[i], taint, reference);
    } else {
      taints_[op.outputs[i]] = taint;
    }
  }
}

void FaultTracker::observe_decision(const ir::Op& op, const Difference& seen, Taint& taint) {
  const bool is_unexplained = taint.suspects.empty() && !taint.follows_fault && !taint.is_reordered;
  if (!is_unexplained || !decided_otherwise(op, seen)) return;
  const ValueId id = op.outputs[0];
  const bool is_wrong_in_fp16 = exact_decisions_.contains(id);
  record({.kind = Kind::kDecision, .value = id, .seen = seen, .harm = is_wrong_in_fp16 ? id : kNoValue});
  (is_wrong_in_fp16 ? taint.follows_fault : taint.follows_decision) = true;
}

void FaultTracker::observe_output(ValueId id, const Difference& seen) {
  Taint taint = inherit(flow_.sources(id));
  if (taint.is_non_finite) return blame_suspects(taint, id);
  // Scores that rule a class out are -inf by design.
  if (taint.infinity != kNoValue && flow_.value(taint.infinity).constant && seen.positive_infinite > 0)
    record({.kind = Kind::kConstant, .value = taint.infinity, .seen = latest_[taint.infinity], .harm = id});
}

ValueId FaultTracker::observe_failure() {
  if (last_seen_ == kNoValue) return kNoValue;
  blame_suspects(taints_[last_seen_], last_seen_);
  return last_seen_;
}

bool FaultTracker::is_reordered(ValueId id) const { return has_diverged_ || inherit(flow_.sources(id)).is_reordered; }

FaultTracker::Taint FaultTracker::inherit(std::span<const ValueId> ids) const {
  Taint sum{.distance = kHarmWindow};
  for (const ValueId id : ids) {
    const Taint& taint = taints_[id];
    for (const size_t suspect : taint.suspects) {
      if (sum.suspects.size() < kMostSuspects && std::ranges::find(sum.suspects, suspect) == sum.suspects.end())
        sum.suspects.push_back(suspect);
    }
    if (!taint.suspects.empty()) sum.distance = std::min(sum.distance, taint.distance);
    sum.is_non_finite = sum.is_non_finite || taint.is_non_finite;
    sum.follows_fault = sum.follows_fault || taint.follows_fault;
    sum.is_reordered = sum.is_reordered || taint.is_reordered;
    sum.follows_decision = sum.follows_decision || taint.follows_decision;
    if (sum.infinity == kNoValue) sum.infinity = taint.infinity;
  }
  return sum;
}

void FaultTracker::observe(ValueId id, const Difference& seen, Taint taint, std::optional<Snapshot> reference) {
  latest_[id] = seen;
  totals_[id].merge(seen);
  last_seen_ = id;
  const std::optional<Event> event =
      taint.is_non_finite || taint.follows_fault ? std::nullopt : detect(id, taint, reference);
  if (event) {
    taint.suspects = {record(*event)};
    taint.distance = 0;
    taint.follows_fault = event->harm != kNoValue;
  } else if (seen.infinite > 0 && !taint.is_non_finite && taint.infinity == kNoValue) {
    taint.infinity = id;
  }
  if (seen.infinite == 0) taint.infinity = kNoValue;
  const bool is_zeroed = taint.is_non_finite && is_zeroed_by_divisor(id, taint);
  taint.is_non_finite = (event || taint.is_non_finite) && (seen.newly_non_finite > 0 || seen.nans > 0 ||
                                                           (seen.infinite > 0 && taint.infinity == kNoValue));

  if (taint.is_non_finite) {
    taint.distance = 0;
  } else if (!taint.suspects.empty() && !flow_.is_exponent(id)) {
    double allowed = kHarmfulError;
    for (const size_t suspect : taint.suspects) allowed = std::max(allowed, 4 * latest_events_[suspect].error_before);
    const ir::Op* op = flow_.producer(id);
    if ((is_zeroed || seen.relative_error() > allowed) && !taint.is_reordered) {
      blame_suspects(taint, id);
    } else if (op != nullptr && !passes::moves_or_casts(*op) && ++taint.distance > kHarmWindow) {
      taint.suspects.clear();
    }
  }
  taints_[id] = std::move(taint);
}

std::optional<Event> FaultTracker::detect(ValueId id, const Taint& taint, std::optional<Snapshot> reference) const {
  const Difference& seen = latest_[id];
  const ir::Op* op = flow_.producer(id);
  if (op != nullptr) {
    // A zero that stems from an earlier infinity, as in 1 / inf, is blamed on that infinity.
    const bool follows_infinity =
        std::ranges::any_of(taint.suspects, [&](size_t suspect) { return latest_events_[suspect].seen.infinite > 0; });
    if (const std::optional<Divisor> divisor = divisor_of(*op, flow_, latest_); divisor && !follows_infinity) {
      if (std::optional<Event> event = detect_at_divisor(id, *divisor)) return event;
    }
    if (const ValueId epsilon = lost_epsilon_of_norm(*op, flow_); epsilon != kNoValue && rests_on_epsilon(*reference))
      return Event{.kind = Kind::kEpsilon,
                   .value = id,
                   .cause = epsilon,
                   .seen = seen,
                   .seen_before = latest_[flow_.first_operand(*op)],
                   .harm = id};
  }
  if (seen.nans > 0) return Event{.kind = Kind::kNan, .value = id, .cause = taint.infinity, .seen = seen};
  // A deliberate infinity among the operands explains one in the result, if fp32 has an infinity or a huge value too.
  const bool is_explained = taint.infinity != kNoValue && (seen.newly_non_finite == 0 || seen.high >= -kMaskLevel);
  const bool is_made = seen.newly_non_finite > 0 || (op != nullptr && !passes::moves_or_casts(*op) &&
                                                     seen.reference_not_finite > 0 && seen.infinite > 0);
  if (is_made && !is_explained) return Event{.kind = Kind::kOverflow, .value = id, .seen = seen};
  return std::nullopt;
}

std::optional<Event> FaultTracker::detect_at_divisor(ValueId id, const Divisor& divisor) const {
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

/// Whether dividing by an infinity gave zeros for values that fp16 could hold. The relative error can miss that, since
/// a whole row may be lost whose values are small next to the tensor's peak.
bool FaultTracker::is_zeroed_by_divisor(ValueId id, const Taint& taint) const {
  const ir::Op* op = flow_.producer(id);
  if (op == nullptr || latest_[id].flushed <= latest_[id].below_fp16) return false;
  const std::optional<Divisor> divisor = divisor_of(*op, flow_, latest_);
  if (!divisor || divisor->use != Divisor::Use::kDivision || latest_[divisor->path.front()].newly_non_finite == 0)
    return false;
  // A sigmoid that is spelled out relies on 1 / (1 + exp(x)) becoming zero.
  return std::ranges::any_of(taint.suspects, [&](size_t suspect) {
    const ir::Op* origin = flow_.producer(latest_events_[suspect].value);
    return origin == nullptr || !is_exponential(*origin);
  });
}

/// Follows a tensor's lost values upstream, to the first tensor in which they were too small for fp16.
ValueId FaultTracker::start_of_underflow(ValueId id) const {
  ValueId start = kNoValue;
  while (id != kNoValue && latest_[id].flushed > 0) {
    if (latest_[id].below_fp16 > 0) start = id;
    const ir::Op* op = flow_.producer(id);
    if (op == nullptr) break;
    // Any large tensor loses a value or two, so an operand has to have lost a similar share. Going only to lower ids
    // keeps the walk from circling in a loop.
    const auto operands = flow_.operands(*op);
    const auto found = std::ranges::find_if(operands, [&](ValueId operand) {
      return operand < id && flushed_share(latest_[operand]) >= flushed_share(latest_[id]) / 2;
    });
    id = found == operands.end() ? kNoValue : *found;
  }
  return start;
}

size_t FaultTracker::record(Event event) {
  event.input_set = input_set_;
  // In an underflow, the operand's error is the event itself, and so must not excuse it.
  if (const ir::Op* op = flow_.producer(event.value); op != nullptr && event.kind != Kind::kUnderflow) {
    for (const ValueId id : flow_.operands(*op))
      event.error_before = std::max(event.error_before, latest_[id].relative_error());
  }
  const auto [known, is_new] = event_indices_.emplace(std::pair(event.value, event.kind), events_.size());
  const size_t index = known->second;
  if (is_new) {
    events_.push_back(event);
    latest_events_.emplace_back();
  }
  if (events_[index].harm == kNoValue && event.harm != kNoValue) events_[index] = event;
  latest_events_[index] = event;
  return index;
}

void FaultTracker::blame_suspects(Taint& taint, ValueId harm) {
  // Masks that overflow to -inf are common and mostly harmless, so any other suspect is the likelier one.
  const auto is_mask = [&](size_t suspect) {
    const Event& event = latest_events_[suspect];
    return flow_.is_exponent(event.value) && event.seen.positive_infinite == 0 && event.seen.nans == 0;
  };
  if (!std::ranges::all_of(taint.suspects, is_mask)) std::erase_if(taint.suspects, is_mask);
  for (const size_t suspect : std::exchange(taint.suspects, {})) {
    if (events_[suspect].harm != kNoValue) continue;
    events_[suspect] = latest_events_[suspect];
    events_[suspect].harm = harm;
  }
  taint.is_non_finite = false;
  taint.follows_fault = true;
}

}  // namespace milrun::diagnose
