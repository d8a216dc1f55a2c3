// The two passes of a separable filter over pixels of four bytes, in Pillow's fixed-point arithmetic.
#pragma once

#include <cstdint>
#include <span>

namespace milrun::kernels {

inline constexpr int kPixelWeightBits = 22;
/// `filter_across` may read this many weights past the last, and ignores them.
inline constexpr int kPixelWeightSlack = 16;

/// Pixel `x` of `out` is the sum of `taps` pixels of `row` from `first[x]` on, times the weights from `x * taps` on.
void filter_across(const std::uint8_t* row, std::span<const std::int32_t> first, const std::int32_t* weights,
                   std::int64_t taps, std::uint8_t* out);

/// Each of the `bytes` of `out` is the sum of those in its place in the rows, times their weights.
void filter_down(std::span<const std::uint8_t* const> rows, const std::int32_t* weights, std::int64_t bytes,
                 std::uint8_t* out);

}  // namespace milrun::kernels
