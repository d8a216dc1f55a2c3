#include "kernels/pixel_filters.h"

#include <algorithm>
#include <array>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pixel_filters.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int32_t kHalfLevel = 1 << (kPixelWeightBits - 1);

inline std::uint8_t level_of(std::int32_t sum) { return std::clamp(sum >> kPixelWeightBits, 0, 255); }

void filter_pixels_across(const std::uint8_t* row, const std::int32_t* first, std::int64_t count,
                          const std::int32_t* weights, std::int64_t taps, std::uint8_t* out) {
  constexpr int kChannels = 4;
  for (std::int64_t x = 0; x < count; ++x, weights += taps, out += kChannels) {
    const std::uint8_t* pixels = row + std::int64_t{first[x]} * kChannels;
    std::array sums{kHalfLevel, kHalfLevel, kHalfLevel, kHalfLevel};
    std::int64_t tap = 0;
#if HWY_TARGET != HWY_SCALAR
    // A vector holds up to four whole pixels, so each weight is spread over four lanes.
    const hn::CappedTag<std::int32_t, 16> d;
    const hn::FixedTag<std::int32_t, kChannels> one_pixel;
    const auto spread = hn::IndicesFromVec(d, hn::ShiftRight<2>(hn::Iota(d, 0)));
    const std::int64_t step = hn::Lanes(d) / kChannels;
    auto wide = hn::Zero(d);
    for (; tap + step <= taps; tap += step) {
      const auto levels =
          hn::PromoteTo(d, hn::LoadU(hn::Rebind<std::uint8_t, decltype(d)>(), pixels + tap * kChannels));
      wide = hn::Add(wide, hn::Mul(levels, hn::TableLookupLanes(hn::LoadU(d, weights + tap), spread)));
    }
    HWY_ALIGN std::int32_t lanes[16];
    hn::Store(wide, d, lanes);
    auto total = hn::Set(one_pixel, kHalfLevel);
    for (std::int64_t i = 0; i < step; ++i) total = hn::Add(total, hn::Load(one_pixel, lanes + i * kChannels));
    if (tap == taps) {
      const hn::Rebind<std::uint8_t, decltype(one_pixel)> bytes;
      hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRight<kPixelWeightBits>(total)), bytes, out);
      continue;
    }
    hn::StoreU(total, one_pixel, sums.data());
#endif
    for (; tap < taps; ++tap) {
      for (int channel = 0; channel < kChannels; ++channel)
        sums[channel] += pixels[tap * kChannels + channel] * weights[tap];
    }
    std::ranges::transform(sums, out, level_of);
  }
}

void filter_pixels_down(const std::uint8_t* const* rows, const std::int32_t* weights, std::int64_t taps,
                        std::int64_t bytes, std::uint8_t* out) {
  const hn::ScalableTag<std::int32_t> d;
  const hn::Rebind<std::uint8_t, decltype(d)> narrow;
  const std::int64_t lanes = hn::Lanes(d);
  std::int64_t at = 0;
  for (; at + lanes <= bytes; at += lanes) {
    auto sum = hn::Set(d, kHalfLevel);
    for (std::int64_t tap = 0; tap < taps; ++tap)
      sum = hn::Add(sum, hn::Mul(hn::PromoteTo(d, hn::LoadU(narrow, rows[tap] + at)), hn::Set(d, weights[tap])));
    hn::StoreU(hn::DemoteTo(narrow, hn::ShiftRight<kPixelWeightBits>(sum)), narrow, out + at);
  }
  for (; at < bytes; ++at) {
    std::int32_t sum = kHalfLevel;
    for (std::int64_t tap = 0; tap < taps; ++tap) sum += rows[tap][at] * weights[tap];
    out[at] = level_of(sum);
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(filter_pixels_across);
HWY_EXPORT(filter_pixels_down);

void filter_across(const std::uint8_t* row, std::span<const std::int32_t> first, const std::int32_t* weights,
                   std::int64_t taps, std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(filter_pixels_across)(row, first.data(), std::ssize(first), weights, taps, out);
}

void filter_down(std::span<const std::uint8_t* const> rows, const std::int32_t* weights, std::int64_t bytes,
                 std::uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(filter_pixels_down)(rows.data(), weights, std::ssize(rows), bytes, out);
}

}  // namespace milrun::kernels
#endif
