#pragma once

#include <cstdint>

namespace milrun::kernels {

/// How exact one step has to be.
enum class Arithmetic : std::uint8_t {
  kFp32,     ///< fp32 throughout.
  kAsFp16,   ///< Any method that is as accurate as fp16.
  kAsInt8,   ///< Activations may be rounded to 8 bits.
  kRounded,  ///< fp32, and the runtime rounds the results to fp16 afterwards.
};

inline bool may_quantize(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kAsFp16 || arithmetic == Arithmetic::kAsInt8;
}

struct Context {
  int threads = 1;
  Arithmetic arithmetic = Arithmetic::kFp32;
};

/// The words that a simple memory-bound loop should have before it is worth sharing with another thread.
inline constexpr std::int64_t kStreamGrain = 8192;

}  // namespace milrun::kernels
