// What is worked out once for a plan, so that its calls can skip padding.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/padding/rules.h"
#include "runtime/plan.h"

namespace milrun::runtime {

/// Splits the steps of a plan's body in two. The early ones make masks, indices and shapes from the inputs. A call runs
/// them first and finds every shape, and so learns which parts of the other, late steps it needs.
struct Outline {
  struct Entry {
    bool is_early = false;
    Rule rule = nullptr;
    /// About how many operations one element of the result takes.
    int64_t depth = 1;
    /// For an early step, the values that no later step reads, early or late.
    std::vector<ir::ValueId> dying;
  };

  explicit Outline(const Plan& plan);

  /// Whether a call with these shapes is dear enough that looking for padding adds nothing noticeable.
  bool is_worth_searching(const ops::Operand* table) const;

  const Plan& plan;
  /// One per step, up to the first that has blocks or lists. From there on, all is run whole.
  std::vector<Entry> entries;
  /// By value: the position of the step that gives it, or -1.
  std::vector<int> producers;
  /// The positions of the steps that write to a state, and of those that multiply by weights.
  std::vector<int> writers;
  std::vector<int> products;
  int64_t late_steps = 0;
  /// Whether a mask could remove enough work even if the caller reads everything.
  bool may_drop_rows = false;
};

}  // namespace milrun::runtime
