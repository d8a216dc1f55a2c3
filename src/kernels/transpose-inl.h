// Transposes squares of 32-bit elements in registers.
#if defined(MILRUN_KERNELS_TRANSPOSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_TRANSPOSE_INL_H
#undef MILRUN_KERNELS_TRANSPOSE_INL_H
#else
#define MILRUN_KERNELS_TRANSPOSE_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The row of a square: wider ones would need more shuffles per element, and more registers than there are.
using SquareTag = hn::CappedTag<float, 8>;
inline constexpr std::int64_t kSquare = hn::MaxLanes(SquareTag());

#if HWY_TARGET != HWY_SCALAR
/// Transposes the 4 by 4 square in each 128-bit block of four rows.
template <class D>
HWY_INLINE void transpose_blocks(D d, hn::Vec<D>* rows) {
  const hn::Repartition<std::uint64_t, D> pairs;
  const auto a = hn::BitCast(pairs, hn::InterleaveLower(d, rows[0], rows[1]));
  const auto b = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[0], rows[1]));
  const auto c = hn::BitCast(pairs, hn::InterleaveLower(d, rows[2], rows[3]));
  const auto e = hn::BitCast(pairs, hn::InterleaveUpper(d, rows[2], rows[3]));
  rows[0] = hn::BitCast(d, hn::InterleaveLower(pairs, a, c));
  rows[1] = hn::BitCast(d, hn::InterleaveUpper(pairs, a, c));
  rows[2] = hn::BitCast(d, hn::InterleaveLower(pairs, b, e));
  rows[3] = hn::BitCast(d, hn::InterleaveUpper(pairs, b, e));
}
#endif

/// Loads the columns of the kSquare by kSquare square at `from`.
template <class D>
HWY_INLINE void load_columns(D d, const float* from, [[maybe_unused]] std::int64_t stride, hn::Vec<D>* columns) {
#if HWY_TARGET == HWY_SCALAR
  columns[0] = hn::LoadU(d, from);
#else
  if constexpr (hn::MaxLanes(D()) == 4) {
    for (int i = 0; i < 4; ++i) columns[i] = hn::LoadU(d, from + i * stride);
  } else {
    // Joining two 128-bit parts as they are loaded takes that work off the shuffle units.
    const hn::Half<D> half;
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const float* row = from + i % 4 * stride + i / 4 * 4;
      columns[i] = hn::Combine(d, hn::LoadU(half, row + 4 * stride), hn::LoadU(half, row));
    }
    transpose_blocks(d, columns + 4);
  }
  transpose_blocks(d, columns);
#endif
}

#if HWY_TARGET == HWY_AVX3
/// With squares of 16 by 16, each store fills a cache line, which saves ModernBERT 3% of its time.
inline void transpose_by_lines(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns,
                               float* to, std::int64_t to_stride) {
  const hn::ScalableTag<float> d;
  const hn::Half<decltype(d)> half;
  for (std::int64_t column = 0; column < columns; column += 8) {
    const std::int64_t j = HWY_MIN(column, columns - 8);
    for (std::int64_t row = 0; row < rows; row += 16) {
      const std::int64_t i = HWY_MIN(row, rows - 16);
      // Rows r and r + 4 of each eight share a vector, so that only the halves of each 256 bits remain to be swapped.
      hn::Vec<decltype(d)> square[8];
#pragma GCC unroll 8
      for (int k = 0; k < 8; ++k) {
        const float* first = from + (i + k % 4 + k / 4 * 8) * from_stride + j;
        square[k] = hn::Combine(d, hn::LoadU(half, first + 4 * from_stride), hn::LoadU(half, first));
      }
      transpose_blocks(d, square);
      transpose_blocks(d, square + 4);
#pragma GCC unroll 4
      for (int k = 0; k < 4; ++k) {
        const hn::Vec<decltype(d)> left{_mm512_shuffle_f32x4(square[k].raw, square[4 + k].raw, 0x88)};
        const hn::Vec<decltype(d)> right{_mm512_shuffle_f32x4(square[k].raw, square[4 + k].raw, 0xDD)};
        hn::StoreU(left, d, to + (j + k) * to_stride + i);
        hn::StoreU(right, d, to + (j + 4 + k) * to_stride + i);
      }
    }
  }
}
#endif

/// Interleaves the whole vectors of two, three or four rows, and returns how many columns that was.
HWY_INLINE std::int64_t interleave_rows([[maybe_unused]] const float* from, [[maybe_unused]] std::int64_t stride,
                                        [[maybe_unused]] std::int64_t rows, [[maybe_unused]] std::int64_t columns,
                                        [[maybe_unused]] float* to) {
  std::int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
  const SquareTag d;
  for (; j + kSquare <= columns && rows >= 2; j += kSquare, to += rows * kSquare) {
    const auto row = [&](int i) HWY_ATTR { return hn::LoadU(d, from + i * stride + j); };
    if (rows == 2) hn::StoreInterleaved2(row(0), row(1), d, to);
    if (rows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), d, to);
    if (rows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), d, to);
  }
#endif
  return j;
}

/// to[j * to_stride + i] = from[i * from_stride + j]. It moves bits, so the elements may be integers.
inline void transpose_matrix(const float* from, std::int64_t from_stride, std::int64_t rows, std::int64_t columns,
                             float* to, std::int64_t to_stride) {
  const SquareTag d;
  // Images with a few channels are turned to and from channels last.
  if (rows <= 4 && to_stride == rows) {
    const std::int64_t done = interleave_rows(from, from_stride, rows, columns, to);
    from += done;
    to += done * rows;
    columns -= done;
  }
  if (rows < kSquare || columns < kSquare) {
    const hn::CappedTag<float, 1> one;
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i)
        hn::StoreU(hn::LoadU(one, from + i * from_stride + j), one, to + j * to_stride + i);
    }
    return;
  }
#if HWY_TARGET == HWY_AVX3
  if (rows >= 16 && columns >= 16) return transpose_by_lines(from, from_stride, rows, columns, to, to_stride);
#endif
  // Strips write whole cache lines, which matters when the rows of `to` compete for one cache set. The last square of
  // each side overlaps the one before it.
  constexpr std::int64_t kStrip = 16;
  for (std::int64_t strip = 0; strip < rows; strip += kStrip) {
    const std::int64_t end = HWY_MIN(strip + kStrip, rows);
    for (std::int64_t column = 0; column < columns; column += kSquare) {
      const std::int64_t j = HWY_MIN(column, columns - kSquare);
      for (std::int64_t row = strip; row < end; row += kSquare) {
        const std::int64_t i = HWY_MIN(row, rows - kSquare);
        hn::Vec<SquareTag> square[kSquare];
        load_columns(d, from + i * from_stride + j, from_stride, square);
#pragma GCC unroll 8
        for (int k = 0; k < kSquare; ++k) hn::StoreU(square[k], d, to + (j + k) * to_stride + i);
      }
    }
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
