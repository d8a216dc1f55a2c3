// The steps of a formula that have no vector form.
#pragma once

#include <bit>
#include <cmath>

#include "kernels/step_loops.h"

namespace milrun::kernels {

/// The remainder with the sign of the divisor, given the one with the sign of the dividend.
template <class T>
T floored_remainder(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

inline Word integer_power(int32_t base, int32_t exponent) {
  // A negative power rounds toward zero, which leaves only those of 1 and -1.
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Word result = 1;
  for (Word factor = base, bits = exponent; bits != 0; bits >>= 1U, factor *= factor) {
    if ((bits & 1U) != 0) result *= factor;
  }
  return result;
}

template <Opcode kOp>
Word scalar_step(Word a, Word b) {
  const auto x = std::bit_cast<float>(a);
  const auto y = std::bit_cast<float>(b);
  if constexpr (kOp == Opcode::kSinh) return std::bit_cast<Word>(std::sinh(x));
  if constexpr (kOp == Opcode::kCosh) return std::bit_cast<Word>(std::cosh(x));
  if constexpr (kOp == Opcode::kAtanh) return std::bit_cast<Word>(std::atanh(x));
  if constexpr (kOp == Opcode::kPow) return std::bit_cast<Word>(std::pow(x, y));
  if constexpr (kOp == Opcode::kMod) return std::bit_cast<Word>(floored_remainder(std::fmod(x, y), y));
  if constexpr (kOp == Opcode::kPowInt) return integer_power(static_cast<int32_t>(a), static_cast<int32_t>(b));
  // In 64 bits, INT_MIN / -1 does not trap.
  const int64_t dividend = static_cast<int32_t>(a);
  const int64_t divisor = static_cast<int32_t>(b);
  if (divisor == 0) return 0;
  if constexpr (kOp == Opcode::kDivInt) return dividend / divisor;
  const int64_t remainder = floored_remainder(dividend % divisor, divisor);
  return kOp == Opcode::kModInt ? remainder : (dividend - remainder) / divisor;
}

template <Opcode kOp>
void scalar_loop(const TileOperand& a, const TileOperand& b, const TileOperand& /*c*/, int64_t rows, int64_t columns,
                 Word* out) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) {
      *out++ =
          scalar_step<kOp>(a.data[i * a.row_step + (j & a.column_mask)], b.data[i * b.row_step + (j & b.column_mask)]);
    }
  }
}

}  // namespace milrun::kernels
