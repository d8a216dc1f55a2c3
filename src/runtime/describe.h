#pragma once

#include "ir/program.h"

namespace milrun::runtime {

/// The interface, op counts, missing ops and weight sizes of a program as it was read. Its blobs need not be bound.
ModelInfo describe(const ir::Program& program);

}  // namespace milrun::runtime
