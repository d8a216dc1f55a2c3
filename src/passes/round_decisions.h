// What `check` needs to know of decisions. round_decisions.cpp explains them, and has the passes.
#pragma once

#include <unordered_set>

#include "ir/program.h"

namespace milrun::passes {

/// Whether the op turns floats into one of a few outcomes: a comparison, a rounding, or a cast to an integer.
bool is_decision(const ir::Op& op, const ir::Function& function);

/// The results of the decisions that read only exact numbers, and so have the source model's outcome in fp32.
std::unordered_set<ir::ValueId> exact_decisions(const ir::Function& function);

}  // namespace milrun::passes
