#pragma once

#include <cstdint>

namespace milrun::kernels {

/// How exact the kernels of one op have to be.
enum class Arithmetic : std::uint8_t {
  kFp32,     ///< fp32 throughout.
  kAsFp16,   ///< Any method that is as accurate as fp16.
  kAsInt8,   ///< Activations may be quantized to 8 bits.
  kRounded,  ///< fp32, and the runtime rounds the results to fp16 afterwards.
};

/// Whether a kernel may quantize activations, or use any other method that is less exact than fp32.
inline bool may_quantize(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kAsFp16 || arithmetic == Arithmetic::kAsInt8;
}

struct Context {
  int threads = 1;
  Arithmetic arithmetic = Arithmetic::kFp32;
};

/// The elements that a simple memory-bound loop should have before it is worth sharing with another thread.
inline constexpr std::int64_t kStreamGrain = 8192;

}  // namespace milrun::kernels
