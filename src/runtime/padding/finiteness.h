// A mask removes a value by multiplying it by zero, or by giving it no weight in attention. That does not remove an
// infinity or a NaN, so a value may be skipped for a mask only if it is known to be finite.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/padding/outline.h"

namespace milrun::runtime {

/// What holds for every element of a value. Each takes in those before it.
enum class Bound : std::uint8_t { kNone, kFinite, kNonNegative, kPositive };

/// Bounds the values of one call from its inputs, states and masks, before the late steps have run.
class Finiteness {
 public:
  /// `table` is that of one executor.
  Finiteness(const Outline& outline, const ops::Operand* table) : outline_(outline), table_(table) {}

  /// For a new call, whose first `steps` steps have their shapes.
  void start(size_t steps);
  /// For an operand of a late step. The first question of a call goes through all the steps.
  bool is_finite(const ops::Operand& operand);

 private:
  Bound bound_of(ir::ValueId id);
  Bound bound_of_results(const Step& step);
  Bound bound_of_attention(const ops::Call& call);
  Bound bound_of_lookup(const ops::Call& call);
  Bound least_bound(const Step& step);
  ir::ValueId id_of(const ops::Operand& operand) const { return static_cast<ir::ValueId>(&operand - table_); }

  const Outline& outline_;
  const ops::Operand* table_;
  size_t steps_left_ = 0;
  /// By value.
  std::vector<std::optional<Bound>> bounds_;
  std::vector<std::optional<bool>> is_open_mask_;
};

}  // namespace milrun::runtime
