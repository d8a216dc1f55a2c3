#pragma once

#include "kernels/matmul.h"

namespace milrun::kernels {

/// The size of a copy of 4-bit weights that is quicker to multiply by a few rows; 0 if these have no such copy.
int64_t interleaved_bytes(const Constant& weights);

}  // namespace milrun::kernels
