// The configuration of coremltools that compresses the reference as a candidate was, but spares some weights. It is
// read off the forms in which the candidate stores its weights.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "diagnose/compare/inner_tensors.h"

namespace milrun::diagnose {

/// Lines of Python. None unless `reference` is an ML Program whose `spared` weights are dense in it and compressed in
/// the candidate.
std::vector<std::string> sparing_code(const SteppedModel& reference, std::span<const WeightPair> weights,
                                      std::span<const CostlyLayer> spared);

}  // namespace milrun::diagnose
