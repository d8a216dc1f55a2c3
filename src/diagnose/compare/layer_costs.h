// Ranks changed weights by what each costs the model's outputs. A layer's own error is a poor guide to that, since the
// layers after it may hide it or blow it up. So the reference runs with one of the tested weights at a time.
#pragma once

#include <span>

#include "diagnose/compare/compare.h"
#include "diagnose/compare/inner_tensors.h"

namespace milrun::diagnose {

/// `pair` has run on `inputs`, which are the reference's. Its rows get the costs too. The result has no code yet.
Sparing find_costly_layers(const SteppedModel& reference, const SteppedModel& tested, ModelPair& pair,
                           std::span<const InputSet> inputs, const CompareOptions& options);

}  // namespace milrun::diagnose
