#include "kernels/squares.h"

#include <cmath>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/squares.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The bits of a float that fp16 lacks.
constexpr std::uint32_t kBeyondFp16 = (1U << 13U) - 1;

template <class D>
HWY_INLINE hn::Vec<D> plus_squares(D d, const float* values, hn::Vec<D> sums) {
  const auto wide = hn::PromoteTo(d, hn::LoadU(hn::Rebind<float, D>(), values));
  return hn::MulAdd(wide, wide, sums);
}

HWY_INLINE double sum_row(const float* values, int64_t count) {
  const hn::ScalableTag<double> d;
  constexpr int64_t kDoubles = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[4] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  int64_t j = 0;
  for (; j + 4 * kDoubles <= count; j += 4 * kDoubles) {
#pragma GCC unroll 4
    for (int v = 0; v < 4; ++v) sums[v] = plus_squares(d, values + j + v * kDoubles, sums[v]);
  }
  for (; j + kDoubles <= count; j += kDoubles) sums[0] = plus_squares(d, values + j, sums[0]);
  double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]))));
  for (; j < count; ++j) sum += static_cast<double>(values[j]) * values[j];
  return sum;
}

double sum_weighted(const float* values, const double* factors, int64_t count) {
  const hn::ScalableTag<double> d;
  constexpr int64_t kDoubles = hn::MaxLanes(d);
  hn::Vec<decltype(d)> sums[2] = {hn::Zero(d), hn::Zero(d)};
  int64_t k = 0;
  while (k + 2 * kDoubles <= count) {
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v, k += kDoubles)
      sums[v] = hn::MulAdd(plus_squares(d, values + k, hn::Zero(d)), hn::LoadU(d, factors + k), sums[v]);
  }
  double sum = hn::GetLane(hn::SumOfLanes(d, hn::Add(sums[0], sums[1])));
  for (; k < count; ++k) sum += factors[k] * values[k] * values[k];
  return sum;
}

void add_squares_by_row(const FloatRows& given, double factor, double* sums) {
  const FloatRows values = given;
  for (int64_t i = 0; i < values.rows; ++i)
    sums[i] += factor * sum_row(values.data + i * values.stride, values.columns);
}

template <int kVectors, class D>
HWY_INLINE void add_squares_at(D d, const FloatRows& values, int64_t j, double factor, double* sums) {
  constexpr int64_t kDoubles = hn::MaxLanes(D());
  hn::Vec<D> totals[kVectors];
#pragma GCC unroll 4
  for (auto& total : totals) total = hn::Zero(d);
  for (int64_t i = 0; i < values.rows; ++i) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v)
      totals[v] = plus_squares(d, values.data + i * values.stride + j + v * kDoubles, totals[v]);
  }
#pragma GCC unroll 4
  for (int v = 0; v < kVectors; ++v, j += kDoubles)
    hn::StoreU(hn::MulAdd(totals[v], hn::Set(d, factor), hn::LoadU(d, sums + j)), d, sums + j);
}

void add_squares_by_column(const FloatRows& given, double factor, double* sums) {
  const hn::ScalableTag<double> d;
  constexpr int64_t kDoubles = hn::MaxLanes(d);
  const FloatRows values = given;
  int64_t j = 0;
  for (; j + 4 * kDoubles <= values.columns; j += 4 * kDoubles) add_squares_at<4>(d, values, j, factor, sums);
  for (; j + kDoubles <= values.columns; j += kDoubles) add_squares_at<1>(d, values, j, factor, sums);
  for (; j < values.columns; ++j) add_squares_at<1>(hn::CappedTag<double, 1>(), values, j, factor, sums);
}

template <class D>
HWY_INLINE void write_errors_at(D d, const float* values, float* out) {
  const hn::RebindToUnsigned<D> words;
  const auto value = hn::LoadU(d, values);
  const auto raised = hn::Add(hn::BitCast(words, value), hn::Set(words, kBeyondFp16 / 2));
  hn::StoreU(hn::Sub(value, hn::BitCast(d, hn::AndNot(hn::Set(words, kBeyondFp16), raised))), d, out);
}

void write_errors(const float* values, int64_t count, float* out) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t k = 0;
  for (; k + lanes <= count; k += lanes) write_errors_at(d, values + k, out + k);
  for (; k < count; ++k) write_errors_at(hn::CappedTag<float, 1>(), values + k, out + k);
}

float share_below(const float* values, const float* factors, int64_t count, float bound) {
  int64_t used = 0;
  int64_t clear = 0;
  const auto take = [&](auto d, int64_t k) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> words;
    const auto value = hn::LoadU(d, values + k);
    const auto size = hn::Abs(hn::Mul(value, hn::LoadU(d, factors + k)));
    const auto is_exact = hn::Eq(hn::And(hn::BitCast(words, value), hn::Set(words, kBeyondFp16)), hn::Zero(words));
    used += hn::CountTrue(d, hn::Gt(size, hn::Zero(d)));
    clear += hn::CountTrue(d, hn::AndNot(hn::RebindMask(d, is_exact), hn::Gt(size, hn::Set(d, bound))));
  };
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t k = 0;
  for (; k + lanes <= count; k += lanes) take(d, k);
  for (; k < count; ++k) take(hn::CappedTag<float, 1>(), k);
  return used == 0 ? 0 : static_cast<float>(used - clear) / static_cast<float>(used);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(sum_weighted);
HWY_EXPORT(add_squares_by_row);
HWY_EXPORT(add_squares_by_column);
HWY_EXPORT(write_errors);
HWY_EXPORT(share_below);

void add_row_squares(const FloatRows& values, double factor, double* sums) {
  HWY_DYNAMIC_DISPATCH(add_squares_by_row)(values, factor, sums);
}

void add_column_squares(const FloatRows& values, double factor, double* sums) {
  HWY_DYNAMIC_DISPATCH(add_squares_by_column)(values, factor, sums);
}

double sum_of_squares(const float* values, int64_t count) {
  double sum = 0;
  add_row_squares({values, 0, 1, count}, 1, &sum);
  return sum;
}

double weighted_squares(const float* values, const double* factors, int64_t count) {
  return HWY_DYNAMIC_DISPATCH(sum_weighted)(values, factors, count);
}

void find_fp16_errors(const float* values, int64_t count, float* out) {
  HWY_DYNAMIC_DISPATCH(write_errors)(values, count, out);
}

float low_error_share(const float* values, const float* factors, int64_t count, float level) {
  return HWY_DYNAMIC_DISPATCH(share_below)(values, factors, count, std::sqrt(level));
}

}  // namespace milrun::kernels
#endif
