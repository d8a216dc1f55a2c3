#pragma once

#include <span>
#include <vector>

#include "runtime/padding/finiteness.h"
#include "runtime/padding/key_bounds.h"
#include "runtime/padding/mask_reader.h"
#include "runtime/regions.h"

namespace milrun::runtime {

/// Which parts of its values one call needs, found by going back from its results.
class Demand {
 public:
  /// `table` is that of one executor.
  Demand(const Outline& outline, const ops::Operand* table);

  /// The first `steps` steps must have their shapes, and the early ones among them their elements. Returns whether
  /// cutting them saves enough; if not, nothing else here may be used.
  bool find(size_t steps, const Reading& reading);

  const Cut& cut(size_t position) const { return cuts_[position]; }
  const Part& part(ir::ValueId id) const { return parts_[id]; }
  /// What the caller reads of a result; null if that was not known in time.
  const Part* read_part(size_t result) const { return is_read_whole_[result] != 0 ? nullptr : &read_parts_[result]; }

 private:
  void start(size_t steps, std::span<const Unread> unread);
  void need_whole(ir::ValueId id);
  void cut_step(int position, KeyBounds* bounds);

  const Outline& outline_;
  const ops::Operand* table_;
  std::vector<Part> parts_;
  std::vector<Part> read_parts_;
  std::vector<char> is_read_whole_;
  std::vector<Cut> cuts_;
  MaskReader masks_;
  Finiteness finiteness_;
  KeyBounds bounds_;
};

}  // namespace milrun::runtime
