// What the ops on states share.
//
// A window is a view of a state that has no elements of its own: the op `state_window` starts one at address zero, and
// the usual views narrow it. Only ops that are also given the state may read through it.
#pragma once

#include <cstdint>

#include "ops/regions.h"

namespace milrun::ops {

/// The element of the state at which a window starts.
inline int64_t window_start(const TensorRef& window) {
  return static_cast<int64_t>(reinterpret_cast<std::uintptr_t>(window.data) / sizeof(Word));
}

/// What later steps and the caller read of the state that is the op's first operand. A write to any other slot may be
/// skipped, and that slot then keeps its old contents or becomes zero.
inline Box& wanted_of_state(const RegionQuery& query) { return query.analysis.wanted(query.call.operand(0)); }

/// For an op whose result is the whole state.
inline void needs_same_box_of_state(const RegionQuery& query) { wanted_of_state(query).join(query.wanted()); }

/// The largest norm among the rows that an op writes to a state.
inline double max_norm_of_rows(const NormQuery& query, ParamName rows) {
  return query.analysis.max_norm(Vectors::rows_of(query.call.tensor(rows), query.vectors.length));
}

}  // namespace milrun::ops
