// Where a tensor is in its program, and where along the program accuracy is lost.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "passes/dataflow.h"

namespace milrun::diagnose {

using ir::kNoValue;
using ir::ValueId;
using passes::Dataflow;

/// Where a tensor is in its program.
struct Site {
  std::string op;  ///< The kind of op that makes it, or "input" or "const".
  std::string name;
  int line = 0;       ///< 0 if the program is not text.
  int position = 0;   ///< Among the ops other than constants, from 1. 0 for an input or a constant.
  std::string scope;  ///< The source's module, if that can be told.
};

Site site_of(const Dataflow& flow, ValueId id);

/// The reports list this many tensors in each ranking.
inline constexpr size_t kRanked = 5;
/// Any op on rounded operands loses a few dB, so the reports list only larger falls.
inline constexpr double kNotableFallDb = 6;

/// Takes the accuracy of each value in dB, where it was measured. Gives for each value how far its accuracy is below
/// that of its op's worst operand, which is the loss that the op itself has caused.
std::vector<double> accuracy_falls(const Dataflow& flow, const std::vector<std::optional<double>>& snr_db);

}  // namespace milrun::diagnose
