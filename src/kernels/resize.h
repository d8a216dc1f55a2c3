#pragma once

#include <cstdint>

#include "core/function_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

struct ResizeAxis {
  std::int64_t input;  ///< From 1 to the largest int32.
  std::int64_t output;
  /// Where in the input an element of the result lies: from 0 to input - 1, and never less than for the one before.
  FunctionRef<double(std::int64_t)> position;
};

/// Resizes each of `planes` dense matrices by linear interpolation. Where all positions are whole numbers it only
/// moves bits, so the elements may then be integers.
void resize(const Context& context, const ResizeAxis& rows, const ResizeAxis& columns, std::int64_t planes,
            const float* x, float* out);

/// The same for arrays of rows, columns and channels.
void resize_nhwc(const Context& context, const ResizeAxis& rows, const ResizeAxis& columns, std::int64_t images,
                 std::int64_t channels, const float* x, float* out);

}  // namespace milrun::kernels
