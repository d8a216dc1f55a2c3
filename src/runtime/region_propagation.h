// How a call skips its padding.
//
// A model with fixed shapes is given padded inputs, and then masks the padded rows away, or the caller ignores them.
// A call finds the rows that count, and computes only those:
//
//   1. The prologue (runtime/prologue.h) runs the cheap steps that make masks, indices and shapes from the inputs. It
//      only finds the shapes of the other steps, which are deferred.
//   2. Region propagation, here, goes back through the deferred steps. It keeps for each value the smallest box around
//      the elements that anything reads, starting with the results and states less their unread regions. Each op's
//      region rule (ops/regions.h) turns the wanted box of its result into boxes of its operands. That is where a mask
//      shrinks a box: `x * mask` reads `x` only where the mask is not zero.
//   3. A mask does not remove a NaN, and a finite mask does not remove a huge score. So before a rule trusts a mask, it
//      asks for bounds on the values that would be skipped (ops/bounds.h). Those are found on demand: finiteness by
//      one sweep forwards from the inputs, and the norm of a key by a walk back to the layer norm that it comes from.
//   4. The executor runs each deferred step on its boxes (Workspace::run_region). Ops run unchanged, on narrowed views.
//   5. An attention step that dropped keys under a finite mask checks its bound against the real queries. If the check
//      fails, the call starts again and keeps those keys.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "runtime/prologue.h"
#include "runtime/unread.h"

namespace milrun::runtime {

class RegionPropagation final : ops::CallAnalysis {
 public:
  /// `table` holds the values of one executor.
  RegionPropagation(const Prologue& prologue, const ops::Operand* table);

  /// For a call whose prologue has run. Returns whether the regions save enough; if not, none of them may be used.
  bool propagate(std::span<const Unread> unread, bool may_drop_keys_on_a_bound);

  const ops::StepRegion& region(size_t position) const { return regions_[position]; }
  /// By value: the elements that are read.
  std::span<const ops::Box> wanted_boxes() const { return wanted_; }
  /// What the caller reads of a result. It is null if the result comes from a step that runs whole in any case.
  const ops::Box* read_box(size_t result) const { return read_boxes_[result] ? &*read_boxes_[result] : nullptr; }

 private:
  ops::Box& wanted(const ops::Operand& value) override { return wanted_[id_of(value)]; }
  ops::Bound bound(const ops::Operand& value) override;
  double max_norm(const ops::Vectors& vectors) override;
  double max_norm_of_writes(const ops::Operand& state) override;
  std::optional<ops::Call> deferred_producer(const ops::Operand& value) override;

  void start(std::span<const Unread> unread);
  void want_whole(ir::ValueId id);
  void apply_region_rule();
  void bound_deferred_values();
  ops::Bound measure(const ops::Operand& value) const;
  const Step* deferred_step(const ops::Operand& value) const;
  ops::NormBound apply_norm_rule(const Step& step, const ops::Vectors& vectors, double earlier_writes);
  ir::ValueId id_of(const ops::Operand& value) const { return static_cast<ir::ValueId>(&value - table_); }

  const Prologue& prologue_;
  const std::vector<Step>& steps_;
  const ops::Operand* table_;
  int position_ = 0;  ///< Of the step whose region rule is being applied.
  std::vector<ops::Box> wanted_;
  std::vector<std::optional<ops::Box>> read_boxes_;
  std::vector<ops::StepRegion> regions_;
  /// By value. It is empty until a rule of this call asks for a bound.
  std::vector<std::optional<ops::Bound>> bounds_;
};

}  // namespace milrun::runtime
