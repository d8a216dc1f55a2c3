#include "diagnose/findings.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "diagnose/report_text.h"
#include "ops/registry.h"
#include "passes/numeric_patterns.h"

namespace milrun::diagnose {
namespace {

using Kind = Event::Kind;

constexpr std::string_view kMaskRemedy =
    "Mask with a finite value such as -1e4 in the source. If the source has the lowest fp32 value and not -inf itself, "
    "keeping the ops from the mask to the softmax in fp32 works too.";
constexpr std::string_view kOverflowRemedy =
    "Keep it in fp32, with the ops that read it until the values fit again; or scale its operand down in the source.";

std::string share(int64_t some, const Difference& seen) {
  return fmt::format("{} of {}", some, counted(seen.count, "value"));
}

/// Whether the op exponentiates each row and divides it by its sum, which is 0 / 0 for a row of -inf.
bool takes_softmax(const ir::Op& op) {
  if (ops::has_trait(op, ops::kAttention)) return true;
  return ops::operand_with_role(op, ops::kExponent) != kNoValue &&
         !ops::has_trait(op, ops::kElementwise | ops::kReduction);
}

/// Writes the message and the remedy for each kind of event.
class FindingWriter {
 public:
  FindingWriter(const Dataflow& flow, const FaultTracker& tracker) : flow_(flow), totals_(tracker.totals()) {}

  Finding describe(const Event& event) const {
    Finding finding{.site = site_of(flow_, event.value), .values = event.seen};
    if (event.cause != kNoValue) finding.cause = site_of(flow_, event.cause);
    switch (event.kind) {
      case Kind::kOverflow:
        describe_overflow(event, finding);
        break;
      case Kind::kNan:
        describe_nan(event, finding);
        break;
      case Kind::kUnderflow:
        describe_underflow(event, finding);
        break;
      case Kind::kEpsilon:
        describe_epsilon(event, finding);
        break;
      case Kind::kZero:
        describe_zero(event, finding);
        break;
      case Kind::kConstant:
        finding = describe_constant(event.value);
        break;
      case Kind::kDecision:
        describe_decision(event, finding);
        return finding;
    }
    if (event.harm != kNoValue) {
      finding.severity = Severity::kFault;
      finding.message += harm_of(event);
      return finding;
    }
    const bool is_mask = flow_.is_exponent(event.value) && event.seen.positive_infinite == 0 && event.seen.nans == 0;
    finding.severity = is_mask || event.kind == Kind::kUnderflow ? Severity::kNote : Severity::kWarning;
    if (event.kind != Kind::kEpsilon) finding.message += " That did no harm with these inputs.";
    return finding;
  }

  Finding describe_constant(ValueId id) const {
    const Difference& seen = totals_[id];
    const ir::Op* reader = flow_.readers(id).empty() ? nullptr : flow_.readers(id).front();
    const auto expects_it = [&](const ir::Op* op) { return passes::expects_infinity(*op, id, flow_); };
    const bool is_usual = seen.nans == 0 && std::ranges::all_of(flow_.readers(id), expects_it);
    Finding finding{is_usual ? Severity::kNote : Severity::kWarning, "constant", site_of(flow_, id)};
    finding.values = seen;
    finding.message = fmt::format("It holds {} {} ({}).", kind_of_value(seen), is_network() ? "in fp16" : "in the file",
                                  share(seen.reference_not_finite, seen));
    if (reader != nullptr && !reader->outputs.empty()) {
      const Site site = site_of(flow_, reader->outputs[0]);
      finding.site.line = site.line;
      finding.site.position = site.position;
      finding.site.scope = site.scope;
      finding.message += fmt::format(" It is read by {}.", title(site));
    }
    finding.remedy =
        seen.positive_infinite == 0 && seen.nans == 0
            ? kMaskRemedy
            : "If the source has a finite value there, convert from its fp32 form and keep the op in fp32.";
    return finding;
  }

  Finding describe_hidden_overflow(ValueId id) const {
    return {.severity = Severity::kWarning,
            .kind = "overflow",
            .site = site_of(flow_, id),
            .values = totals_[id],
            .message = fmt::format("It reaches {} in fp32, so it will overflow once the faults before it are fixed.",
                                   number(totals_[id].peak())),
            .remedy = std::string(kOverflowRemedy)};
  }

 private:
  /// Its file has fp32 constants, which only the run in fp16 rounds.
  bool is_network() const { return flow_.function().is_neural_network; }

  static std::string_view kind_of_value(const Difference& seen) {
    if (seen.nans > 0) return "NaN";
    return seen.positive_infinite > 0 ? "inf" : "-inf";
  }

  std::string harm_of(const Event& event) const {
    if (event.harm == event.value) return "";
    const ir::Value& harmed = flow_.value(event.harm);
    if (harmed.type.kind == ir::ValueKind::kState) return fmt::format(" It reaches the state '{}'.", harmed.name);
    const std::vector<ValueId>& results = flow_.function().body.results;
    if (std::ranges::find(results, event.harm) != results.end())
      return fmt::format(" It reaches the output '{}'.", harmed.name);
    return fmt::format(" As a result, {} is wrong.", title(site_of(flow_, event.harm)));
  }

  void describe_overflow(const Event& event, Finding& finding) const {
    const Difference& seen = event.seen;
    const ir::Op* op = flow_.producer(event.value);
    finding.kind = "overflow";
    if (seen.newly_non_finite == 0) {
      finding.message = fmt::format("It is infinite in {}, in fp32 too.", share(seen.infinite, seen));
      finding.remedy = "Precision is not the cause. Look at the inputs, and at this op in the source.";
      return;
    }
    finding.message = fmt::format("It reaches {} in fp32, and fp16 ends at 65504: it is infinite in {}.",
                                  number(seen.peak()), share(seen.newly_non_finite, seen));
    if (op == nullptr) {
      finding.remedy = "Declare this input as fp32, and keep the ops that read it in fp32; or scale it down.";
      return;
    }
    const auto is_lost_weight = [&](ValueId id) { return flow_.value(id).constant && totals_[id].infinite > 0; };
    if (is_network() && std::ranges::any_of(flow_.operands(*op), is_lost_weight))
      finding.message =
          fmt::format("Its weights pass 65504, so in fp16 it is infinite in {}.", share(seen.newly_non_finite, seen));
    const ValueId largest = std::ranges::max(flow_.operands(*op), {}, [&](ValueId id) { return totals_[id].peak(); });
    if (!flow_.value(largest).name.empty() && !passes::moves_or_casts(*op))
      finding.message +=
          fmt::format(" Its operand '{}' reaches {}.", flow_.value(largest).name, number(totals_[largest].peak()));
    finding.remedy = kOverflowRemedy;
  }

  void describe_nan(const Event& event, Finding& finding) const {
    const Difference& seen = event.seen;
    const ir::Op* op = flow_.producer(event.value);
    finding.kind = "nan";
    finding.message = fmt::format("It is NaN in {}", share(seen.nans, seen));
    if (op == nullptr) {
      finding.message += ", as it was given.";
      finding.remedy = "Give an input without NaN.";
    } else if (event.cause == kNoValue) {
      finding.message += seen.newly_non_finite > 0 ? ", in fp16 alone." : ", in fp32 too.";
      finding.remedy = seen.newly_non_finite > 0
                           ? "Rounding has moved an operand out of the op's domain. Clamp it in the source."
                           : "Precision is not the cause. Look at the inputs, and at this op in the source.";
    } else {
      const Difference& cause = totals_[event.cause];
      const bool is_mask = cause.nans == 0 && cause.positive_infinite == 0;
      finding.message += fmt::format(", because {} holds {}.", title(*finding.cause), kind_of_value(cause));
      if (is_mask && passes::is_multiplication(*op)) finding.message += " Zero times -inf is NaN.";
      if (is_mask && takes_softmax(*op)) finding.message += " A row is masked throughout.";
      finding.remedy = !is_mask ? describe_constant(event.cause).remedy : std::string(kMaskRemedy);
      if (finding.cause->op == "input") finding.remedy = "Give this input finite values: for a mask, -1e4.";
    }
  }

  void describe_underflow(const Event& event, Finding& finding) const {
    const Difference& lost = event.seen_before;
    const ir::Op* origin = flow_.producer(event.cause);
    const bool is_log_softmax = origin != nullptr && passes::is_log_of_softmax(*flow_.producer(event.value), *origin);
    finding.kind = "underflow";
    finding.message =
        fmt::format("Before it, {} underflows to zero in {}: they go down to {} in fp32, and fp16 ends at 6e-08. {}",
                    title(*finding.cause), share(lost.flushed, lost), number(lost.smallest), outcome(event.seen));
    finding.remedy = is_log_softmax
                         ? "Keep both ops in fp32, or write x - logsumexp(x) in the source."
                         : "Keep the ops from there to here in fp32, or add an epsilon of 1e-4 or more in the source.";
  }

  void describe_epsilon(const Event& event, Finding& finding) const {
    const Difference& source = event.seen_before;
    finding.kind = "epsilon";
    finding.message = fmt::format("Its epsilon, {}, is {}.", title(*finding.cause),
                                  totals_[event.cause].high == 0
                                      ? "zero in fp16"
                                      : "6e-08, the least fp16 value, which coremltools gives to any smaller one");
    if (lost_epsilon_of_norm(*flow_.producer(event.value), flow_) != kNoValue) {
      finding.message += " The values that it normalises vary so little that the epsilon sets their scale.";
    } else if (source.smallest < 4 * kSmallestFp16) {
      finding.message +=
          fmt::format(" It guards values as small as {}, so it decides the result.", number(source.smallest));
    } else {
      finding.message +=
          fmt::format(" What it guards is zero in {}, so it decides the result.", share(source.zeros, source));
    }
    if (!event.seen.snr_db()) finding.message += " " + outcome(event.seen);
    finding.remedy = "Keep the op and its epsilon in fp32, or scale the values and the epsilon up in the source.";
  }

  static void describe_zero(const Event& event, Finding& finding) {
    const Difference& source = event.seen_before;
    finding.kind = "zero";
    finding.message =
        fmt::format("Before it, {} is zero in {}{}. {}", title(*finding.cause), share(source.zeros, source),
                    source.flushed > 0 ? ", by rounding" : ", in fp32 too", outcome(event.seen));
    finding.remedy =
        "Keep it in fp32, or guard it with an epsilon of 1e-4 or more in the source. The converter drops an "
        "epsilon that has rounded to zero.";
  }

  void describe_decision(const Event& event, Finding& finding) const {
    const Difference& seen = event.seen;
    finding.kind = "decision";
    finding.message = fmt::format("Its outcome differs between fp16 and fp32 in {}", share(seen.unequal, seen));
    if (flow_.value(event.value).type.dtype != DType::kBool)
      finding.message += fmt::format(", by up to {}", number(seen.largest_error));
    if (event.harm != kNoValue) {
      finding.message += ". It reads only exact numbers, so fp32 is right. fp16 holds whole numbers up to 2048.";
      finding.remedy = "Compute it with integers in the source, or keep it and the ops before it in fp32.";
      return;
    }
    finding.severity = Severity::kWarning;
    finding.message += is_network()
                           ? ". Its operands are close to its threshold, so the accuracy of what follows tells little."
                           : ". Either side may be the one that agrees with the source: both read constants that are "
                             "already rounded, and only fp16 rounds the results to match. So the accuracy of what "
                             "follows tells little.";
    finding.remedy =
        "Compare the outputs with the source model's. If they differ, keep it and the ops before it in fp32.";
  }

  static std::string outcome(const Difference& seen) {
    if (seen.nans + seen.infinite > 0)
      return fmt::format("The result is {} in {}.", kind_of_value(seen), share(seen.nans + seen.infinite, seen));
    return fmt::format("The result is off by up to {}.", number(seen.largest_error));
  }

  const Dataflow& flow_;
  const std::vector<Difference>& totals_;
};

}  // namespace

double peak_of(ValueId id, const Dataflow& flow, const Difference& seen) {
  return flow.is_exponent(id) && seen.low < -kLargestFp16 / 8 ? std::max(seen.high, 0.0) : seen.peak();
}

std::vector<Site> lost_constants(const Dataflow& flow, const FaultTracker& tracker) {
  // Trained weights have some dead channels whose tiny values do not matter, so a large share has to be tiny.
  constexpr double kTinyShare = 0.4;
  std::set<ValueId> lost;
  for (const Event& event : tracker.events()) {
    if (event.kind == Kind::kEpsilon) lost.insert(event.cause);
  }
  for (ValueId id = 0; id < std::ssize(tracker.totals()); ++id) {
    const Constant* constant = flow.function().constant(id);
    const Difference& seen = tracker.totals()[id];
    const auto is_scaled_by_it = [&](const ir::Op* op) { return passes::is_factor_of(*op, id); };
    if (constant != nullptr && flow.is_fp16(id) &&
        static_cast<double>(seen.tiny) > kTinyShare * static_cast<double>(seen.count) &&
        std::ranges::any_of(flow.readers(id), is_scaled_by_it))
      lost.insert(id);
  }
  std::vector<Site> sites;
  sites.reserve(lost.size());
  for (const ValueId id : lost) sites.push_back(site_of(flow, id));
  return sites;
}

std::vector<Finding> findings_of(const Dataflow& flow, const FaultTracker& tracker, const Samples& samples) {
  const FindingWriter writer(flow, tracker);
  const std::vector<Difference>& totals = tracker.totals();
  std::vector<Finding> findings;
  std::unordered_set<ValueId> described;
  std::vector<Event> events = tracker.events();
  // Each op is reported once, for its worst event.
  std::ranges::sort(events, {}, [](const Event& event) { return std::pair(event.harm == kNoValue, event.kind); });
  for (const Event& event : events) {
    if (!described.insert(event.value).second) continue;
    findings.push_back(writer.describe(event));
    findings.back().input_set = samples.name_of(event.input_set);
    if (event.harm != kNoValue) described.insert(event.cause);
  }
  // 65520 is the first value that rounds to infinity.
  const auto is_beyond = [&](ValueId id) {
    return flow.is_fp16(id) && peak_of(id, flow, totals[id]) >= kLargestFp16 + 16;
  };
  for (ValueId id = 0; id < std::ssize(totals); ++id) {
    if (described.contains(id)) continue;
    const ir::Op* op = flow.producer(id);
    if (flow.value(id).constant && totals[id].reference_not_finite > 0) {
      findings.push_back(writer.describe_constant(id));
    } else if (op != nullptr && is_beyond(id) && totals[id].high < -kMaskLevel &&
               std::ranges::none_of(flow.operands(*op), is_beyond)) {
      findings.push_back(writer.describe_hidden_overflow(id));
    }
  }
  return findings;
}

}  // namespace milrun::diagnose
