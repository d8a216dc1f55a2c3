// Sums of squares, for the checks that guard shortcuts. They are doubles, so that no float overflows in them, and the
// order in which threads add them does not decide a check.
#pragma once

#include <cstdint>

namespace milrun::kernels {

/// Some rows of floats.
struct FloatRows {
  const float* data = nullptr;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// sums[i] += factor * the sum of the squares in row i.
void add_row_squares(const FloatRows& values, double factor, double* sums);

/// sums[j] += factor * the sum of the squares in column j.
void add_column_squares(const FloatRows& values, double factor, double* sums);

double sum_of_squares(const float* values, int64_t count);

/// The sum of factors[k] * values[k]^2.
double weighted_squares(const float* values, const double* factors, int64_t count);

/// Writes how far each value is from the nearest one of fp16's eleven bits, whatever its exponent.
void find_fp16_errors(const float* values, int64_t count, float* out);

/// Among the terms values[k] * factors[k] that are not zero, the share in which fp16 would lose little: either the
/// term's square is below `level`, or the value has only fp16's eleven bits.
float low_error_share(const float* values, const float* factors, int64_t count, float level);

}  // namespace milrun::kernels
