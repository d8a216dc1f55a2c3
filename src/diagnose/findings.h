// Puts into words what the tracer saw.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "diagnose/report.h"
#include "diagnose/tracer.h"

namespace milrun::diagnose {

/// The largest magnitude of a tensor that matters.
double peak_of(ValueId id, const Dataflow& flow, const Difference& seen);

/// The epsilons and factors that are too small for fp16 and that decide results.
std::vector<Site> lost_constants(const Dataflow& flow, const Tracer& tracer);

/// The events, the infinite constants, and the overflows that a fault hides.
std::vector<Finding> findings_of(const Dataflow& flow, const Tracer& tracer, std::span<const InputSet> input_sets);

}  // namespace milrun::diagnose
