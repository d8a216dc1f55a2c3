// Random samples. Each depends only on the seed and its position, and so not on the thread count.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/context.h"

namespace milrun::kernels {

/// A seed that no other call or process is likely to get.
std::uint64_t fresh_seed();

/// From `low` up to, and without, `high`.
void sample_uniform(const Context& context, std::uint64_t seed, double low, double high, std::span<float> out);
void sample_normal(const Context& context, std::uint64_t seed, double mean, double deviation, std::span<float> out);
void sample_bernoulli(const Context& context, std::uint64_t seed, double probability, std::span<float> out);

/// Draws positions from each row of `classes` weights, or of their logarithms, with replacement; `out` has as many
/// rows. Weights need not sum to 1, and negative ones count as 0. Where none is positive, all are equally likely. A row
/// with a NaN gives NaNs.
void sample_categorical(const Context& context, std::uint64_t seed, std::span<const float> weights,
                        std::int64_t classes, bool are_logarithms, std::span<float> out);

}  // namespace milrun::kernels
