// Finds where fp16 runs out of range, and follows each such event downstream to see whether it does harm.
//
// Many overflows are harmless: a mask that becomes -inf, or a huge operand of `tanh`. So an event is at first only a
// suspect. The tracker propagates the suspects along the dataflow, as taint analysis does, and blames them if an
// infinity or a NaN reaches an output or a state, or if a tensor is far off soon after it has turned finite again.
// Otherwise they are cleared.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "diagnose/difference.h"
#include "diagnose/divisor.h"
#include "diagnose/runner.h"
#include "diagnose/site.h"

namespace milrun::diagnose {

/// A place where a value left the range of fp16. If that happens in several calls, the figures are those of the first
/// call in which it did harm, or else of the first call.
struct Event {
  enum class Kind : std::uint8_t {
    kOverflow,   ///< Finite operands give an infinity.
    kNan,        ///< Operands without a NaN give one. The cause is where their infinity began, if they have one.
    kUnderflow,  ///< A divisor is zero in fp16 alone. The cause is where it became so.
    kEpsilon,    ///< A divisor rests on a lost epsilon, which is the cause.
    kZero,       ///< A divisor is zero, and not by underflow.
    kConstant,   ///< An infinite constant reaches an output.
    kDecision,   ///< A comparison, a rounding or a cast to an integer has another outcome than in fp32.
  };

  Kind kind;
  ValueId value;
  ValueId cause = kNoValue;
  Difference seen;         ///< The measurement of `value`.
  Difference seen_before;  ///< That of the divisor's source; for an underflow, that of `cause`.
  size_t input_set = 0;
  /// The error that the operands brought along, which the event is not to blame for.
  double error_before = 0;
  /// Where it is seen to do harm: an output, a state or a tensor that is far off. kNoValue if nowhere.
  ValueId harm = kNoValue;
};

class FaultTracker {
 public:
  /// `constants` has the range of each constant, by value.
  FaultTracker(const Dataflow& flow, const std::vector<Difference>& constants);

  void begin_call(size_t input_set);
  void observe_input(ValueId id, const Difference& seen);
  /// `reference` is the same step in fp32, unless a loop or a branch took another way there.
  void observe_step(Snapshot tested, std::optional<Snapshot> reference);
  void observe_output(ValueId id, const Difference& seen);
  /// Call it when a step fails in fp16. It returns the last value that was computed before, or kNoValue.
  ValueId observe_failure();

  const std::vector<Event>& events() const { return events_; }
  /// The measurements of each value, merged over all calls.
  const std::vector<Difference>& totals() const { return totals_; }
  /// Whether it depends on a ranking, a branch or a random draw that differed, after which errors tell little.
  bool is_reordered(ValueId id) const;
  /// Whether it depends on a decision that differed, so that fp32 may be the wrong side.
  bool follows_decision(ValueId id) const { return inherit(flow_.sources(id)).follows_decision; }

 private:
  /// What a tensor inherits from the tensors that it is computed from.
  struct Taint {
    std::vector<size_t> suspects;  ///< Indices of the recent events that have done no harm yet.
    int distance = 0;              ///< How many ops have computed on finite values since the latest of them.
    bool is_non_finite = false;    ///< It holds an infinity or a NaN that stems from a suspect.
    bool follows_fault = false;    ///< A fault upstream already explains its errors.
    bool is_reordered = false;
    bool follows_decision = false;
    ValueId infinity = kNoValue;  ///< The constant, input or cast that its deliberate infinities stem from.
  };

  Taint inherit(std::span<const ValueId> ids) const;
  void observe_decision(const ir::Op& op, const Difference& seen, Taint& taint);
  void observe(ValueId id, const Difference& seen, Taint taint, std::optional<Snapshot> reference);
  std::optional<Event> detect(ValueId id, const Taint& taint, std::optional<Snapshot> reference) const;
  std::optional<Event> detect_at_divisor(ValueId id, const Divisor& divisor) const;
  bool is_zeroed_by_divisor(ValueId id, const Taint& taint) const;
  ValueId start_of_underflow(ValueId id) const;
  size_t record(Event event);
  void blame_suspects(Taint& taint, ValueId harm);

  const Dataflow& flow_;
  std::unordered_set<ValueId> exact_decisions_;
  std::vector<Difference> latest_;  ///< By value, the most recent measurement.
  std::vector<Difference> totals_;
  std::vector<Taint> taints_;
  std::vector<Event> events_;
  /// The events as they last happened, in the order of `events_`.
  std::vector<Event> latest_events_;
  std::map<std::pair<ValueId, Event::Kind>, size_t> event_indices_;
  size_t input_set_ = 0;
  bool has_diverged_ = false;
  ValueId last_seen_ = kNoValue;
};

}  // namespace milrun::diagnose
