#pragma once

#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

#include "ir/program.h"

namespace milrun::passes {

/// The reads of one value. Adding or dropping one takes constant time, however many there are.
class Readers {
 public:
  /// `slot` is where `op` names the value.
  void add(const ir::Op* op, ir::ValueId* slot);
  void drop(ir::ValueId* slot);

  std::span<const ir::Op* const> ops() const { return ops_; }
  /// In the order of `ops`.
  std::span<ir::ValueId* const> slots() const { return slots_; }

 private:
  std::vector<const ir::Op*> ops_;
  std::vector<ir::ValueId*> slots_;
  /// Made once there are too many to search.
  std::unique_ptr<std::unordered_map<const ir::ValueId*, size_t>> positions_;
};

}  // namespace milrun::passes
