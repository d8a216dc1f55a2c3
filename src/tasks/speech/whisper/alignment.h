#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace milrun::tasks::whisper {

/// The frame at which each token starts, by dynamic time warping. `attention` has a row for each token, at least one,
/// and only the first `frames` of a row count.
std::vector<std::int64_t> align(std::span<const std::vector<float>> attention, std::int64_t frames);

}  // namespace milrun::tasks::whisper
