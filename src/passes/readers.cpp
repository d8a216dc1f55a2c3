#include "passes/readers.h"

#include <algorithm>

namespace milrun::passes {

void Readers::add(const ir::Op* op, ir::ValueId* slot) {
  if (positions_) positions_->emplace(slot, slots_.size());
  ops_.push_back(op);
  slots_.push_back(slot);
}

void Readers::drop(ir::ValueId* slot) {
  constexpr size_t kMostSearched = 256;
  if (!positions_ && slots_.size() > kMostSearched) {
    positions_ = std::make_unique<std::unordered_map<const ir::ValueId*, size_t>>();
    for (size_t i = 0; i < slots_.size(); ++i) positions_->emplace(slots_[i], i);
  }
  const size_t position = positions_ ? positions_->at(slot) : std::ranges::find(slots_, slot) - slots_.begin();
  if (positions_) {
    (*positions_)[slots_.back()] = position;
    positions_->erase(slot);
  }
  ops_[position] = ops_.back();
  slots_[position] = slots_.back();
  ops_.pop_back();
  slots_.pop_back();
}

}  // namespace milrun::passes
