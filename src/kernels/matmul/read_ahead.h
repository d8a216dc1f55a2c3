// A GEMV waits on memory, and between two GEMVs all threads but one wait while that one runs small ops. A model reads
// its weights in the same order on every call. So each thread learns which share of weights follows which, and
// prefetches its next ones into L2 while it spins in the pool. That saves a decode step of SmolLM2 in int4 4.5%.
#pragma once

#include <cstddef>
#include <span>

namespace milrun::kernels {

/// Says that this thread starts to read its share of a weight.
void note_reading(std::span<const std::byte> share);

}  // namespace milrun::kernels
