// Turns the events that the FaultTracker has recorded into findings, each with a message and a remedy.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "diagnose/fault_tracker.h"
#include "diagnose/report.h"

namespace milrun::diagnose {

/// A tensor's largest magnitude in fp32. The large negative values of masks and masked scores are left out.
double peak_of(ValueId id, const Dataflow& flow, const Difference& seen);

/// The epsilons and factors that are too small for fp16 and that decide results.
std::vector<Site> lost_constants(const Dataflow& flow, const FaultTracker& tracker);

/// One finding for each op with an event, each infinite constant, and each overflow that an earlier fault hides.
std::vector<Finding> findings_of(const Dataflow& flow, const FaultTracker& tracker, const Samples& samples);

}  // namespace milrun::diagnose
