// One value at a time to and from the narrow float types. kernels/convert.h has the vector forms.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace milrun {

inline float half_to_float(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t magnitude = (half & 0x7FFFU) << 13;
  if ((half & 0x7C00U) == 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | magnitude);
  // The multiplication moves the exponent's bias from 15 to 127, and normalises subnormals on the way.
  return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) * 0x1p112F));
}

/// Rounds to nearest, ties to even, and overflows to infinity.
inline std::uint16_t float_to_half(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t sign = (bits >> 16) & 0x8000U;
  const std::uint32_t magnitude = bits & 0x7FFFFFFFU;
  if (magnitude > 0x7F800000U) return sign | 0x7E00U;
  if (magnitude >= 0x477FF000U) return sign | 0x7C00U;  // 65520, halfway past the largest finite value
  if (magnitude < 0x38800000U) {                        // below 2^-14: adding 0.5 rounds to a multiple of 2^-24
    return sign | (std::bit_cast<std::uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3F000000U);
  }
  return sign | ((magnitude - 0x38000000U + 0xFFFU + ((magnitude >> 13) & 1U)) >> 13);
}

inline std::uint16_t double_to_half(double value) {
  // Rounding to odd first keeps the second rounding from seeing a false tie.
  const auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<std::uint32_t>(nearest);
  if (std::isfinite(nearest) && nearest != value && (bits & 1U) == 0) {
    bits = std::abs(nearest) < std::abs(value) ? bits + 1 : bits - 1;
  }
  return float_to_half(std::bit_cast<float>(bits));
}

inline float round_to_half(float value) { return half_to_float(float_to_half(value)); }

inline float bfloat_to_float(std::uint16_t bfloat) { return std::bit_cast<float>(std::uint32_t{bfloat} << 16); }

inline float fp8_e5m2_to_float(std::uint8_t byte) { return half_to_float(byte << 8); }

inline float fp8_e4m3_to_float(std::uint8_t byte) {
  if ((byte & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  return half_to_float(((byte & 0x80) << 8) | ((byte & 0x7F) << 7)) * 256.0F;
}

}  // namespace milrun
