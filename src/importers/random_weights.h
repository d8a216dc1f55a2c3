#pragma once

#include <cstdint>

#include "ir/program.h"

namespace milrun::importers {

/// Gives every blob seeded elements whose size suits the way they are used, so that activations stay near 1.
void bind_random_weights(ir::Program& program, std::uint64_t seed);

}  // namespace milrun::importers
