#include "kernels/matmul/row_scan.h"

#include <algorithm>
#include <utility>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/row_scan.cpp"
#include <hwy/foreach_target.h>

#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

/// Scans `kRows` rows together, in two passes, the second of which finds them in L1.
template <int kRows, class Element>
class RowGroup {
 public:
  HWY_INLINE RowGroup(const Element* rows, int64_t stride, int64_t count)
      : rows_(rows),
        stride_(stride),
        count_(count),
        ahead_(reinterpret_cast<const char*>(rows + 2 * (kRows * stride))) {}

  HWY_INLINE void scan(int64_t first_row, RowScan& scan) {
    float sums[kRows];
    add_squares(scan.column_squares.data(), sums);
    scan.most_small = std::max(scan.most_small, most_small(sums));
    for (int i = 0; i < kRows; ++i) {
      if (sums[i] > 0 && has_only_quarters(rows_ + i * stride_)) scan.quarter_rows.push_back(first_row + i);
    }
  }

 private:
  using Tag = hn::ScalableTag<float>;
  using Counts = hn::RebindToSigned<Tag>;
  static constexpr int64_t kWidth = hn::MaxLanes(Tag());

  /// Calls visit(row, values) for the vector at each k, and then finish(lanes, k).
  template <class Visit, class Finish>
  HWY_INLINE void pass(const Visit& visit, const Finish& finish) {
    int64_t k = 0;
    for (; k + kWidth <= count_; k += kWidth) {
      // Weights in fp16 come straight from their file, and each pass prefetches half of a later group.
      if constexpr (sizeof(Element) == 2) __builtin_prefetch(std::exchange(ahead_, ahead_ + kRows * kWidth));
#pragma GCC unroll 4
      for (int i = 0; i < kRows; ++i) visit(i, load_floats(Tag(), rows_ + i * stride_ + k));
      finish(FirstLanes(kWidth), k);
    }
    if (k == count_) return;
    const FirstLanes rest(count_ - k);
#pragma GCC unroll 4
    for (int i = 0; i < kRows; ++i) visit(i, rest.load(rows_ + i * stride_ + k));
    finish(rest, k);
  }

  HWY_INLINE void add_squares(float* columns, float* sums) {
    const Tag d;
    hn::Vec<Tag> totals[kRows];
    for (auto& total : totals) total = hn::Zero(d);
    auto column = hn::Zero(d);
    pass(
        [&](int i, hn::Vec<Tag> value) HWY_ATTR {
          totals[i] = hn::MulAdd(value, value, totals[i]);
          column = hn::MulAdd(value, value, column);
          // The square of a tiny float would be zero.
          if constexpr (sizeof(Element) == 4) column = hn::Add(column, hn::Min(hn::Abs(value), hn::Set(d, 1e-30F)));
        },
        [&](const FirstLanes& lanes, int64_t k) HWY_ATTR {
          lanes.store(hn::Add(lanes.load(columns + k), column), columns + k);
          column = hn::Zero(d);
        });
    for (int i = 0; i < kRows; ++i) sums[i] = hn::GetLane(hn::SumOfLanes(d, totals[i]));
  }

  HWY_INLINE int64_t most_small(const float* sums) {
    const Tag d;
    const Counts counts;
    hn::Vec<Tag> bounds[kRows];
    hn::Vec<Counts> found[kRows];
    for (int i = 0; i < kRows; ++i) {
      bounds[i] = hn::Sqrt(hn::Set(d, sums[i] / static_cast<float>(16 * count_)));
      found[i] = hn::Zero(counts);
    }
    // The large ones are counted, since the lanes beyond a row are zeros. In a row of zeros all count as large.
    pass(
        [&](int i, hn::Vec<Tag> value) HWY_ATTR {
          const auto is_large = hn::RebindMask(counts, hn::Ge(hn::Abs(value), bounds[i]));
          found[i] = hn::IfThenElse(is_large, hn::Add(found[i], hn::Set(counts, 1)), found[i]);
        },
        [](const FirstLanes& /*lanes*/, int64_t /*k*/) HWY_ATTR {});
    int64_t most = 0;
    for (const auto& large : found) most = std::max(most, count_ - hn::GetLane(hn::SumOfLanes(counts, large)));
    return most;
  }

  HWY_INLINE bool has_only_quarters(const Element* row) const {
    const Tag d;
    for (int64_t k = 0; k < count_; k += kWidth) {
      const auto quarters = hn::Mul(FirstLanes(count_ - k).load(row + k), hn::Set(d, 4.0F));
      if (!hn::AllTrue(d, hn::Eq(quarters, hn::Trunc(quarters)))) return false;
    }
    return true;
  }

  const Element* rows_;
  int64_t stride_;
  int64_t count_;
  const char* ahead_;
};

template <class Element>
void scan_rows_of(const Element* from, const SourceRows& rows, int64_t first_row, RowScan& scan) {
  const int64_t count = std::ssize(scan.column_squares);
  int64_t i = 0;
  for (; i + 4 <= rows.rows; i += 4)
    RowGroup<4, Element>(from + i * rows.stride, rows.stride, count).scan(first_row + i, scan);
  for (; i < rows.rows; ++i) RowGroup<1, Element>(from + i * rows.stride, rows.stride, count).scan(first_row + i, scan);
}

}  // namespace

void scan_any_rows(const SourceRows& rows, int64_t first_row, RowScan& scan) {
  if (rows.fp16 != nullptr) return scan_rows_of(rows.fp16, rows, first_row, scan);
  scan_rows_of(rows.floats, rows, first_row, scan);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(scan_any_rows);

void scan_rows(const SourceRows& rows, int64_t first_row, RowScan& scan) {
  HWY_DYNAMIC_DISPATCH(scan_any_rows)(rows, first_row, scan);
}

}  // namespace milrun::kernels
#endif
