#pragma once

#include <cstdint>

#include "ir/program.h"

namespace milrun::formats {

/// Tells models apart by their ops and the first bytes of each loaded weight. Names, metadata and the order of
/// functions do not count, so a package and the bundle compiled from it agree.
std::uint64_t fingerprint(const ir::Program& program);

}  // namespace milrun::formats
