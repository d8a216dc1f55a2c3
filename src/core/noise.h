#pragma once

#include <cstdint>

namespace milrun {

/// A SplitMix64 generator. Unlike the standard distributions, it gives the same numbers with every library.
class Noise {
 public:
  /// Streams of one seed are unrelated.
  Noise(std::uint64_t seed, std::uint64_t stream) : state_(seed) { state_ = next() + stream; }

  /// From 0 up to, and without, `limit`.
  std::int64_t below(std::int64_t limit) { return static_cast<std::int64_t>(next() % limit); }
  double between(double low, double high) { return low + (high - low) * static_cast<double>(next() >> 11) * 0x1p-53; }
  /// Roughly normal, with mean 0 and deviation 1.
  double normal() { return between(-1, 1) + between(-1, 1) + between(-1, 1); }

 private:
  std::uint64_t next() {
    std::uint64_t mixed = state_ += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31);
  }

  std::uint64_t state_;
};

}  // namespace milrun
