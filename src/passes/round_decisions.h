// The constants of an fp16 program are already rounded: x / 10 is stored as x * 0.09998. If the product is then held
// wide, its floor is neither the source model's answer nor that of the declared types. So the values that lead to a
// decision are rounded as declared. docs/precision.md states the rule.
#pragma once

#include <unordered_set>

#include "ir/program.h"

namespace milrun::passes {

/// Whether the op turns floats into one of a few outcomes: a comparison, a rounding, or a cast to an integer.
bool is_decision(const ir::Op& op, const ir::Function& function);

/// Where a number that comes from integers is divided by a whole one on its way to a decision, makes that division
/// exact again. A count of samples has no fp16 value, so only the source model has an answer for it.
void restore_divisions(ir::Function& function);

/// Adds the roundings, and declares the ops before them fp32 so that they use no approximate method.
void round_decisions(ir::Function& function);

/// The results of the decisions that read only exact numbers, and so have the source model's outcome in fp32.
std::unordered_set<ir::ValueId> exact_decisions(const ir::Function& function);

}  // namespace milrun::passes
