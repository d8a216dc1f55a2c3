#pragma once

#include <span>
#include <vector>

#include "diagnose/compare/compare.h"

namespace milrun::diagnose {

struct TimedModel {
  Model model;
  std::vector<TensorMap> inputs;  ///< A few samples, as many for each model.
};

/// The milliseconds of a warm call of each model. They take turns, so that a busy moment slows all alike, and the
/// result is the median over the rounds of the mean over the samples.
std::vector<double> time_calls(std::span<const TimedModel> models, const CompareOptions& options);

}  // namespace milrun::diagnose
