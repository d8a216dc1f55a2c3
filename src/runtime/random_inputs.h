#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "ir/program.h"
#include "milrun/tensor.h"

namespace milrun::runtime {

/// `given`, with seeded values for the inputs that it lacks. `function` is as it was read from its file.
/// An input has its shape in `shapes`, or else the allowed one that goes with the shapes already chosen.
TensorMap with_random_inputs(const ir::Function& function, TensorMap given, std::uint64_t seed,
                             const std::map<std::string, std::vector<std::int64_t>>& shapes);

}  // namespace milrun::runtime
