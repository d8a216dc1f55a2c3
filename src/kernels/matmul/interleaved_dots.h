// The inner loops for one row times a copy of 4-bit weights in which each line has a lane. No sum crosses lanes, and a
// scale is applied once for 16 lines, so this takes a third of the instructions that weights in their file do.
#pragma once

#include <cstddef>
#include <cstdint>

namespace milrun::kernels {

/// The depths that share a scale and a step of the activations.
inline constexpr int64_t kInterleavedBlock = 32;
/// With 128 more, it is still an int16.
inline constexpr float kLargestRounded = 32600;

/// A block of activations, rounded to 16 bits and cut into two signed bytes each.
struct RoundedBlock {
  /// For each eight depths: the high and the low bytes of the even ones, then those of the odd ones.
  std::int32_t words[kInterleavedBlock / 2];
  float step;
  float sum;  ///< Of the rounded values.
};

/// A strip of lines holds, block after block: four rows of a word for each line, with its weights made unsigned; an
/// fp16 scale for each line; and, if there are offsets, an fp16 one for each line.
struct InterleavedStrips {
  const std::byte* bytes = nullptr;
  int64_t count = 0;
  int64_t blocks = 0;
  bool has_offsets = false;
  float shift = 0;  ///< What was added to the weights.
};

/// Null on instruction sets that have no product of bytes.
struct InterleavedKernels {
  int64_t lines = 0;  ///< In a strip.
  /// Returns false if a value is not finite.
  bool (*round)(const float* x, int64_t blocks, RoundedBlock* out) = nullptr;
  /// Adds to a sum for each line.
  void (*add_dots)(const RoundedBlock* x, const InterleavedStrips& strips, float* sums) = nullptr;
};

const InterleavedKernels& interleaved_kernels();

}  // namespace milrun::kernels
