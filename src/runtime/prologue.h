// The prologue of a call that may skip its padding. runtime/region_propagation.h states the whole algorithm.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/plan.h"

namespace milrun::runtime {

/// Says which steps of a plan's body run ahead: those that make masks, indices or shapes cheaply from the inputs. The
/// others are deferred, so that they can be limited to the rows that are needed. It is worked out once for a plan.
struct Prologue {
  struct Entry {
    bool runs_ahead = false;
    /// It is a matmul or a convolution with constant weights.
    bool has_weights = false;
    /// For a step that runs ahead, the values that no step reads after it, in the prologue or later.
    std::vector<ir::ValueId> dying;
  };

  explicit Prologue(const Plan& plan);

  /// An estimate of a step's time, for these shapes: the FLOPs of one that has weights, or else its elements.
  double work_of(size_t position, const ops::Operand* table) const;
  /// Whether a call with these shapes is so costly that looking for its padding adds nothing noticeable.
  bool is_worth_searching(const ops::Operand* table) const;

  const Plan& plan;
  /// One for each step, up to the first that has blocks or lists, or whose shape rule reads a deferred value. From
  /// there on the shapes cannot be known ahead, and every step runs whole.
  std::vector<Entry> entries;
  /// By value: the position of the step among `entries` that gives it, or -1.
  std::vector<int> producers;
  std::vector<int> state_writers;
  int64_t deferred_count = 0;
  /// Whether a mask could remove enough work even if the caller reads everything.
  bool may_drop_rows = false;
};

}  // namespace milrun::runtime
