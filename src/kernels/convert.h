// Converts between elements as files, states and callers store them, and the 32-bit words that kernels work on.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/tensor_ref.h"

namespace milrun::kernels {

/// Reads elements [first, first + count) of `stored` as words: floats for a float type, else int32.
void widen(DType dtype, const void* stored, int64_t first, int64_t count, void* words);

/// The same, but integers become floats too.
void widen_to_floats(DType dtype, const void* stored, int64_t first, int64_t count, float* out);

/// Stores words in a type of one byte or more. Floats round to nearest, and integers wrap.
void narrow(DType dtype, const void* words, int64_t count, void* stored);

/// Rounds each value to the nearest fp16, in place.
void round_to_fp16(float* values, int64_t count);

}  // namespace milrun::kernels
