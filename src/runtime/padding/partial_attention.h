#pragma once

#include "runtime/padding/cut.h"

namespace milrun::runtime {

/// Thrown when it cannot be proved that a finite mask outweighs the scores of the keys that a call has dropped.
struct UnprovenMask {};

/// Runs a step of attention as a cut of the kind kAttention says.
void attend_in_part(const ops::Call& call, const Cut& cut, const TensorRef& result);

}  // namespace milrun::runtime
