#pragma once

#include <cstdint>
#include <map>
#include <tuple>

#include "runtime/padding/outline.h"

namespace milrun::runtime {

/// Bounds the Euclidean length of keys that are not computed, from the norms and weights that would make them. A bound
/// is infinite or NaN where they give none.
class KeyBounds {
 public:
  /// `table` is that of one executor.
  KeyBounds(const Outline& outline, const ops::Operand* table) : outline_(outline), table_(table) {}

  /// Forgets what depends on a call's inputs.
  void forget() { gains_.clear(); }

  /// For the lines in `part` of a late value, where `axis` is cut into lines of `length` elements.
  double of_lines(ir::ValueId id, Part part, int axis, int64_t length);
  /// How much longer than it is a row of the state could be, had the writes before that step all been made.
  double of_skipped_writes(ir::ValueId state, int position);

 private:
  const Step* late_producer(ir::ValueId id) const;
  double of_product(int position, const Part& part, int axis, int64_t length);
  double gain_of_rotation(const ops::Call& call, int64_t length);
  double gain_of_weights(const ops::Operand& weights);

  const Outline& outline_;
  const ops::Operand* table_;
  /// By a product's position, a range of its columns and the length of a line. These depend on constants alone.
  std::map<std::tuple<int, int64_t, int64_t, int64_t>, double> products_;
  /// By the operands that they were worked out from.
  std::map<std::pair<const ops::Operand*, const ops::Operand*>, double> gains_;
};

}  // namespace milrun::runtime
