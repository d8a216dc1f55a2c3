#pragma once

#include <span>

#include "ir/program.h"

namespace milrun::passes {

struct SplitFunction {
  /// Takes the fixed parameters, and gives what the other function needs of them.
  ir::Function once;
  /// Takes the other parameters, and then the results of `once`. Its results are the original's.
  ir::Function rest;
};

/// Moves the work that depends only on the parameters `fixed` into a function of its own. Values keep their ids.
SplitFunction split_fixed(const ir::Function& function, std::span<const ir::ValueId> fixed);

}  // namespace milrun::passes
