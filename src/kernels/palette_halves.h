// Palettes of fp16 entries decode to fp16 several times faster than to floats: byte shuffles do the small ones.
#pragma once

#include <cstdint>

#include "core/constant.h"

namespace milrun::kernels {

bool decodes_to_halves(const Constant& constant);

/// Writes row-major elements [first, first + count) of a constant that `decodes_to_halves`.
void decode_halves(const Constant& constant, int64_t first, int64_t count, std::uint16_t* out);

}  // namespace milrun::kernels
