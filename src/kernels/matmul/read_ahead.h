// A product with few rows waits on memory, and between two products all threads but one wait for small steps. A model
// reads its weights in the same order on every call. So each thread learns that order, and fetches while it waits.
#pragma once

#include <cstddef>
#include <span>

namespace milrun::kernels {

/// Says that this thread starts to read its share of a weight.
void note_reading(std::span<const std::byte> share);

}  // namespace milrun::kernels
