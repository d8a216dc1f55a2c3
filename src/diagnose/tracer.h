// Finds where fp16 runs out of range, and follows each such place to see whether it does harm.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "diagnose/dataflow.h"
#include "diagnose/difference.h"
#include "diagnose/divisor.h"
#include "diagnose/lane.h"

namespace milrun::diagnose {

/// A place where a value left the range of fp16, as it was when it first did harm, or else when it first happened.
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
  Difference seen;         ///< Of the value.
  Difference seen_before;  ///< Of the tensor that the divisor stands for; for an underflow, of the cause.
  size_t input_set = 0;
  /// The error that the operands brought along, which the event is not to blame for.
  double error_before = 0;
  /// Where it is seen to do harm: an output, a state or a tensor that is far off. kNoValue if nowhere.
  ValueId harm = kNoValue;
};

class Tracer {
 public:
  /// `constants` has the range of each constant, by value.
  Tracer(const Dataflow& flow, const std::vector<Difference>& constants);

  void begin_call(size_t input_set);
  void see_input(ValueId id, const Difference& seen);
  /// `reference` is the same step in fp32, unless a loop or a branch took another way there.
  void see_step(Moment tested, std::optional<Moment> reference);
  void see_output(ValueId id, const Difference& seen);
  /// The step after the last one seen has failed. It returns the value of the last one.
  ValueId see_failure();

  const std::vector<Event>& events() const { return events_; }
  /// By value: the sum over all calls.
  const std::vector<Difference>& totals() const { return totals_; }
  /// Whether it depends on a ranking, a branch or a random draw that differed, after which errors tell little.
  bool is_reordered(ValueId id) const;
  /// Whether it depends on a decision that differed, so that fp32 may be the wrong side.
  bool follows_decision(ValueId id) const { return inherit(flow_.sources(id)).follows_decision; }

 private:
  /// What a tensor has inherited.
  struct Trace {
    std::vector<size_t> suspects;  ///< The events just upstream, whose harm is still to be seen.
    int distance = 0;              ///< The ops that have computed on finite values since the latest of them.
    bool is_spoilt = false;        ///< It holds an infinity or a NaN that stems from a suspect.
    bool is_damaged = false;       ///< It is downstream of harm, so its errors are no news.
    bool is_reordered = false;
    bool follows_decision = false;
    ValueId infinity = kNoValue;  ///< The constant, input or cast that its deliberate infinities stem from.
  };

  Trace inherit(std::span<const ValueId> ids) const;
  void see_decision(const ir::Op& op, const Difference& seen, Trace& trace);
  void see(ValueId id, const Difference& seen, Trace trace, std::optional<Moment> reference);
  std::optional<Event> detect(ValueId id, const Trace& trace, std::optional<Moment> reference) const;
  std::optional<Event> detect_at_divisor(ValueId id, const Divisor& divisor) const;
  bool is_zeroed_by_divisor(ValueId id, const Trace& trace) const;
  ValueId start_of_underflow(ValueId id) const;
  size_t record(Event event);
  void convict(Trace& trace, ValueId harm);

  const Dataflow& flow_;
  std::unordered_set<ValueId> exact_decisions_;
  std::vector<Difference> latest_;
  std::vector<Difference> totals_;
  std::vector<Trace> traces_;
  std::vector<Event> events_;
  /// The events as they last happened, in the order of `events_`.
  std::vector<Event> recurrences_;
  std::map<std::pair<ValueId, Event::Kind>, size_t> known_;
  size_t input_set_ = 0;
  bool has_diverged_ = false;
  ValueId last_seen_ = kNoValue;
};

}  // namespace milrun::diagnose
