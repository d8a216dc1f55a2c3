// The remedy that `check` offers: which ops to keep in fp32, and the Python code that tells coremltools so.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "diagnose/fault_tracker.h"

namespace milrun::diagnose {

/// The name that a tensor had before coremltools cast its op to fp16.
std::string_view name_before_casts(std::string_view name);

/// The ops whose operands or results do not fit fp16, in the program's order. The ranges come from the fp32 run, so
/// this also covers the faults that the first one hides. `inexact` is a tensor that has lost too many digits, or
/// kNoValue.
std::vector<std::string> ops_to_keep(const Dataflow& flow, const FaultTracker& tracker, ValueId inexact);

/// Python that defines `compute_precision` for `coremltools.convert`.
std::vector<std::string> selector_code(std::span<const std::string> names);

}  // namespace milrun::diagnose
