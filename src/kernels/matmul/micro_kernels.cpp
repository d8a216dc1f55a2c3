#include "kernels/matmul/micro_kernels.h"

#include <algorithm>

#include "kernels/matmul/vnni.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/micro_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/round-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using FloatVector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;

struct FloatSum {
  static constexpr bool kIsScaled = false;
  FloatVector sum;

  HWY_INLINE void clear() { sum = hn::Zero(Floats()); }
  HWY_INLINE void add(FloatVector a, FloatVector b) { sum = hn::MulAdd(a, b, sum); }
  HWY_INLINE FloatVector total() const { return sum; }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
/// Written in assembly because compilers reorder integer sums until they spill, and have VNNI only per file.
template <bool kHasVnni>
struct Int16Sum {
  static constexpr bool kIsScaled = true;
  FloatVector sum;

  HWY_INLINE void clear() { sum = hn::Zero(Floats()); }
  HWY_INLINE void add(FloatVector a, FloatVector b) {
    if constexpr (!kHasVnni) {
      FloatVector products;
      asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(products.raw) : "v"(a.raw), "v"(b.raw));
    } else if constexpr (HWY_TARGET == HWY_AVX3) {
      asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    } else {
      asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
    }
  }
  HWY_INLINE FloatVector total() const { return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), sum)); }
};
#elif HWY_TARGET != HWY_SCALAR
template <bool kHasVnni>
struct Int16Sum {
  static constexpr bool kIsScaled = true;
  using Ints = hn::RebindToSigned<Floats>;
  using Shorts = hn::Repartition<int16_t, Floats>;
  hn::Vec<Ints> first;
  hn::Vec<Ints> second;

  HWY_INLINE void clear() { first = second = hn::Zero(Ints()); }
  HWY_INLINE void add(FloatVector a, FloatVector b) {
    first = hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b), first, second);
  }
  HWY_INLINE FloatVector total() const { return hn::ConvertTo(Floats(), hn::RearrangeToOddPlusEven(first, second)); }
};
#endif

/// The part of a PanelProduct that differs from strip to strip.
struct Strip {
  int64_t row;
  const float* start;  ///< What the sums are added to.
  int64_t start_stride;
  float* out;
  int64_t out_stride;
  const std::byte* upcoming;
  int64_t upcoming_step;  ///< For every two words.
};

template <class Sum, int kRows, int kVectors>
void multiply_strip(const PanelProduct& product, const Strip& strip) {
  const Floats d;
  Sum sums[kRows][kVectors];
#pragma GCC unroll 12
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors].clear();

  const int64_t stride = product.line_stride;
  const auto* lines = reinterpret_cast<const float*>(product.lines) + strip.row * stride;
  const auto* panel = reinterpret_cast<const float*>(product.panel);
  const auto step = [&](int64_t k) HWY_ATTR __attribute__((always_inline)) {
    FloatVector columns[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(d, panel + k * kWidth + v * kLanes);
#pragma GCC unroll 6
    for (int i = 0; i < kRows; ++i) {
      const FloatVector word = hn::Set(d, lines[i * stride + k]);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) sums[i][v].add(word, columns[v]);
    }
  };
  const std::byte* upcoming = strip.upcoming;
  const int64_t upcoming_step = strip.upcoming_step;
  for (const float* end = lines + product.words / 4 * 4; lines != end; lines += 4, panel += 4 * kWidth) {
    __builtin_prefetch(upcoming, 0, 2);
    step(0);
    step(1);
    __builtin_prefetch(upcoming + upcoming_step, 0, 2);
    step(2);
    step(3);
    upcoming += 2 * upcoming_step;
  }
  if constexpr (!Sum::kIsScaled) {
    for (int64_t k = 0; k < product.words % 4; ++k) step(k);
  }

  const float* row_bias = product.accumulates ? nullptr : product.row_bias;
  const float* line_scales = product.line_scales;
  const float* panel_scales = product.panel_scales;
  const Strip place = strip;
#pragma GCC unroll 6
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      FloatVector result = hn::LoadU(d, place.start + i * place.start_stride + v * kLanes);
      if (row_bias != nullptr) result = hn::Add(result, hn::Set(d, row_bias[place.row + i]));
      if constexpr (Sum::kIsScaled) {
        const FloatVector scaled = hn::Mul(sums[i][v].total(), hn::LoadU(d, panel_scales + v * kLanes));
        result = hn::MulAdd(scaled, hn::Set(d, line_scales[place.row + i]), result);
      } else {
        result = hn::Add(sums[i][v].total(), result);
      }
      hn::StoreU(result, d, place.out + i * place.out_stride + v * kLanes);
    }
  }
}

template <class Sum, int kVectors>
constexpr void (*kStrips[kStripLines])(const PanelProduct&, const Strip&) = {
    &multiply_strip<Sum, 1, kVectors>, &multiply_strip<Sum, 2, kVectors>, &multiply_strip<Sum, 3, kVectors>,
    &multiply_strip<Sum, 4, kVectors>, &multiply_strip<Sum, 5, kVectors>, &multiply_strip<Sum, 6, kVectors>};

template <class Sum>
void multiply_panel(const PanelProduct& product) {
  constexpr int64_t kCacheLine = 64;
  static constexpr float kZeros[kWidth] = {};
  const auto* strips = product.columns > kLanes ? kStrips<Sum, 2> : kStrips<Sum, 1>;
  const bool is_whole = product.columns % kLanes == 0;
  const int64_t fetches = ceil_div(product.rows, kStripLines) * (product.words / 4 * 2);
  Strip strip{0, product.column_bias != nullptr ? product.column_bias : kZeros, 0};
  strip.upcoming = reinterpret_cast<const std::byte*>(product.panel);
  if (product.upcoming_bytes > 0 && fetches > 0) {
    strip.upcoming = product.upcoming;
    strip.upcoming_step = std::min(kCacheLine, ceil_div(product.upcoming_bytes, fetches));
  }
  for (int64_t rows = 0; strip.row < product.rows; strip.row += rows) {
    // Strips of one or two lines have too few sums to keep the multipliers busy, so the last two share evenly.
    const int64_t left = product.rows - strip.row;
    rows = left > kStripLines && left < 2 * kStripLines ? (left + 1) / 2 : std::min(left, kStripLines);
    strip.out = product.out + strip.row * product.out_stride;
    strip.out_stride = product.out_stride;
    if (product.accumulates) {
      strip.start = strip.out;
      strip.start_stride = strip.out_stride;
    }
    if (is_whole) {
      strips[rows - 1](product, strip);
    } else {
      float edge[kStripLines][kWidth] = {};
      for (int64_t i = 0; i < rows; ++i) std::copy_n(strip.start + i * strip.start_stride, product.columns, edge[i]);
      strips[rows - 1](product, {strip.row, edge[0], kWidth, edge[0], kWidth, strip.upcoming, strip.upcoming_step});
      for (int64_t i = 0; i < rows; ++i) std::copy_n(edge[i], product.columns, strip.out + i * strip.out_stride);
    }
    strip.upcoming += strip.upcoming_step * (product.words / 4 * 2);
  }
}

void copy_panel(const PanelSource& source, Word* panel) {
  const Floats d;
  auto* to = reinterpret_cast<float*>(panel);
  for (int64_t k = 0; k < source.depth; ++k, to += kWidth) {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    hn::StoreU(hn::LoadU(d, from), d, to);
    hn::StoreU(hn::LoadU(d, from + kLanes), d, to + kLanes);
  }
}

MicroKernels choose_kernels() {
  MicroKernels kernels{HWY_TARGET, kWidth, &multiply_panel<FloatSum>, &copy_panel};
#if HWY_TARGET != HWY_SCALAR
  kernels.multiply_int16 = &multiply_panel<Int16Sum<false>>;
  kernels.round_line = &round_line;
  kernels.round_panel = &round_panel;
#endif
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  if ((HWY_TARGET == HWY_AVX3 ? has_avx512_vnni() : has_avx_vnni())) kernels.multiply_int16 = &multiply_panel<Int16Sum<true>>;
#endif
  return kernels;
}

}  // namespace

const MicroKernels* target_kernels() {
  static const MicroKernels kKernels = choose_kernels();
  return &kKernels;
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_kernels);

const MicroKernels& micro_kernels() { return *HWY_DYNAMIC_DISPATCH(target_kernels)(); }

}  // namespace milrun::kernels
#endif
