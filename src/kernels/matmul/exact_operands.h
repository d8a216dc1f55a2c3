// Finds the matmuls that fp16 gets exactly right, which an integer kernel would not. Each scan stops at the first value
// that rules the case out, which for trained weights and their activations is among the first few.
#pragma once

#include "kernels/matmul.h"

namespace milrun::kernels {

/// Whether all activations are whole or have four significant bits at most, as in one-hot rows, counts and masks; or
/// the weights are such, and the activations are fp16 values. One operand is stored.
bool has_exact_terms(const Matmul& problem);

/// Whether all `count` values are fp16 ones, and some are not zero.
bool are_fp16_values(const float* values, int64_t count);

bool has_negative(const Constant& weights);

}  // namespace milrun::kernels
