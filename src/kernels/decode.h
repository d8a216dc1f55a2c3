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

/// Whether the constant is a palette of fp16 entries with indices of 2, 4, 6 or 8 bits. Shuffles decode those to fp16.
bool decodes_to_fp16(const Constant& constant);

/// Writes row-major elements [first, first + count) of a constant that `decodes_to_fp16`.
void decode_fp16(const Constant& constant, int64_t first, int64_t count, std::uint16_t* out);

}  // namespace milrun::kernels
