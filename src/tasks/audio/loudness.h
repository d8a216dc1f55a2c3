// Finding the quiet places in samples.
#pragma once

#include <cstdint>
#include <span>

namespace milrun::tasks {

/// The mean of the squares; 0 for no samples.
double power_of(std::span<const float> samples);

/// Whether there is no more than the dither of a 16-bit file.
bool is_silent(std::span<const float> samples);

/// The quietest sample of the quietest 100 ms. The earliest wins a tie.
std::int64_t quietest_point(std::span<const float> samples);

}  // namespace milrun::tasks
