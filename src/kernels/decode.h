// Reads constants in whatever form they are stored.
#pragma once

#include <cstdint>

#include "core/constant.h"
#include "kernels/sparse_mask.h"

namespace milrun::kernels {

/// Writes row-major elements [first, first + count) as words: floats for a float type, else int32.
void decode(const Constant& constant, int64_t first, int64_t count, void* words);

/// The same, but integers become floats too.
void decode_floats(const Constant& constant, int64_t first, int64_t count, float* out);

/// Whether the stored bytes are words already, so that `words_of` makes no copy.
bool is_stored_as_words(const Constant& constant);

/// All elements as words. The copy, if one is needed, is made once and lives as long as the constant.
const void* words_of(const Constant& constant);

}  // namespace milrun::kernels
