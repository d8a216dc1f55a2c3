#pragma once

#include <optional>
#include <span>

#include "kernels/conv.h"
#include "kernels/epilogue.h"
#include "kernels/pool.h"

namespace milrun::kernels {

/// An epilogue whose stages have no operands.
struct BandStages {
  std::span<const Stage> stages;
  std::optional<Clamp> clamp;  ///< As for a Matmul.
};

/// Two layers on two-dimensional images whose channels are last.
struct BandedPair {
  Convolution head;  ///< It has one group, and no `out`.
  BandStages after_head;
  Convolution tail;  ///< It has a group for each channel, and no `x`. Without a weight it is a max pool.
  BandStages after_tail;
  int64_t bands = 1;  ///< Of each image. The thread count plays no part, so it cannot change a result.
};

/// For a head that gives these rows, and a tail with these taps and this stride. It is 0 if bands would gain nothing.
int64_t count_bands(int64_t rows, int64_t row_bytes, int64_t taps, int64_t stride);

void convolve_in_bands(const Context& context, const BandedPair& pair);

}  // namespace milrun::kernels
