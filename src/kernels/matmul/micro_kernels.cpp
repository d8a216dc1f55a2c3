#include "kernels/matmul/micro_kernels.h"

#include <algorithm>

#include "kernels/matmul/dot_products.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/micro_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/round-inl.h"
#include "kernels/matmul/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;
/// With 32 registers, a strip may be twice as tall, which halves the loads of the panel.
constexpr int kTallStrip = HWY_TARGET == HWY_AVX3 ? 2 * kStripRows : kStripRows;
constexpr int kMiddleStrip = HWY_TARGET == HWY_AVX3 ? 8 : kStripRows;

/// For every four words. A middling strip may be the only one of its panel, and then has to fetch a whole next one.
constexpr int fetches_of(int64_t rows) { return HWY_TARGET == HWY_AVX3 && rows > 4 && rows <= kMiddleStrip ? 8 : 2; }

/// The part of a MicroGemm that differs from strip to strip.
struct Strip {
  int64_t row;
  const float* start;  ///< What the sums are added to.
  int64_t start_stride;
  float* out;
  int64_t out_stride;
  const std::byte* upcoming;
  int64_t upcoming_step;  ///< For each fetch.
};

template <class Sum, int kRows, int kVectors>
void multiply_strip(const MicroGemm& product, const Strip& strip) {
  const Floats d;
  // One pointer and the stride reach three lines without further arithmetic.
  constexpr int kTrios = (kRows + 2) / 3;
  const int64_t stride = product.a_stride * int64_t{sizeof(float)};
  const std::byte* trios[kTrios];
#pragma GCC unroll 4
  for (int i = 0; i < kTrios; ++i)
    trios[i] = reinterpret_cast<const std::byte*>(product.a) + (strip.row + 3 * i) * stride;
  const auto line = [&](int i) { return reinterpret_cast<const float*>(trios[i / 3] + i % 3 * stride); };
  const auto* panel = reinterpret_cast<const float*>(product.panel);
  Sum sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors].start(line(i / kVectors) + product.words);
  const auto step = [&](int64_t k) HWY_ATTR __attribute__((always_inline)) {
    FloatVector columns[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(d, panel + k * kWidth + v * kLanes);
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const FloatVector word = hn::Set(d, line(i)[k]);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) sums[i][v].add(word, columns[v]);
    }
// With every register in use, a load that the compiler moved ahead would spill a sum.
#pragma GCC unroll 4
    for (int i = 0; i < kTrios; ++i) asm volatile("" : "+r"(trios[i])::"memory");
  };
  const auto advance = [&](int64_t words) {
#pragma GCC unroll 4
    for (int i = 0; i < kTrios; ++i) trios[i] += words * sizeof(float);
  };
  const std::byte* upcoming = strip.upcoming;
  const int64_t upcoming_step = strip.upcoming_step;
  constexpr int kFetches = fetches_of(kRows) / 2;
  const auto fetch = [&] {
#pragma GCC unroll 4
    for (int i = 0; i < kFetches; ++i, upcoming += upcoming_step) __builtin_prefetch(upcoming, 0, 2);
  };
  [[maybe_unused]] const float* end = panel + product.words * kWidth;
  for (const float* last = panel + product.words / 4 * 4 * kWidth; panel != last; panel += 4 * kWidth) {
    fetch();
    step(0);
    step(1);
    fetch();
    step(2);
    step(3);
    advance(4);
  }
  if constexpr (!Sum::kIsScaled) {
#pragma GCC unroll 1
    for (; panel != end; panel += kWidth, advance(1)) step(0);
  }

  const float* row_bias = product.accumulates ? nullptr : product.row_bias;
  const float* line_scales = product.a_scales;
  const float* panel_scales = product.panel_scales;
  const Strip place = strip;
#pragma GCC unroll 12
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

using StripKernel = void (*)(const MicroGemm&, const Strip&);

template <class Sum, int kVectors>
StripKernel strip_kernel(int64_t rows) {
  static constexpr StripKernel kShort[kStripRows] = {
      &multiply_strip<Sum, 1, kVectors>, &multiply_strip<Sum, 2, kVectors>, &multiply_strip<Sum, 3, kVectors>,
      &multiply_strip<Sum, 4, kVectors>, &multiply_strip<Sum, 5, kVectors>, &multiply_strip<Sum, 6, kVectors>};
  if (rows <= kStripRows) return kShort[rows - 1];
  return rows == kMiddleStrip ? &multiply_strip<Sum, kMiddleStrip, kVectors>
                              : &multiply_strip<Sum, kTallStrip, kVectors>;
}

/// The lines of the next strip. Those of one or two have too few sums to keep the multipliers busy.
int64_t strip_height(int64_t left, int64_t tallest) {
  if (left == kMiddleStrip || left == 2 * kMiddleStrip) return kMiddleStrip;
  if (left == tallest || left >= tallest + 3) return tallest;
  return left > kStripRows && left < 2 * kStripRows ? (left + 1) / 2 : std::min(left, kStripRows);
}

template <class Sum>
void multiply_panel(const MicroGemm& product) {
  if (product.rows == 0) return;
  constexpr int64_t kCacheLine = 64;
  static constexpr float kZeros[kWidth] = {};
  const auto kernel_for = product.columns > kLanes ? strip_kernel<Sum, 2> : strip_kernel<Sum, 1>;
  const bool is_whole = product.columns % kLanes == 0;
  // More than eight lines that are a multiple of 4 kB apart would evict each other from L1.
  const int64_t tall = product.a_stride % 1024 == 0 ? kMiddleStrip : kTallStrip;
  const int64_t first_height = strip_height(product.rows, tall);
  const int64_t fetches = ceil_div(product.rows, first_height) * (product.words / 4 * fetches_of(first_height));
  Strip strip{0, product.column_bias != nullptr ? product.column_bias : kZeros, 0};
  strip.upcoming = reinterpret_cast<const std::byte*>(product.panel);
  if (product.upcoming_bytes > 0 && fetches > 0) {
    strip.upcoming = product.upcoming;
    strip.upcoming_step = std::min(kCacheLine, ceil_div(product.upcoming_bytes, fetches));
  }
  for (int64_t rows = 0; strip.row < product.rows; strip.row += rows) {
    rows = strip_height(product.rows - strip.row, tall);
    const StripKernel multiply = kernel_for(rows);
    strip.out = product.out + strip.row * product.out_stride;
    strip.out_stride = product.out_stride;
    if (product.accumulates) {
      strip.start = strip.out;
      strip.start_stride = strip.out_stride;
    }
    // Rows that lie far apart are more than the CPU foresees.
    constexpr int64_t kFarStride = 256;
    for (int64_t i = 0; i < rows && product.out_stride >= kFarStride; ++i) {
      const float* row = strip.out + i * strip.out_stride;
      for (const int64_t j : {int64_t{0}, kLanes, kWidth - 1}) __builtin_prefetch(row + j, 1);
    }
    if (is_whole) {
      multiply(product, strip);
    } else {
      float edge[kTallStrip][kWidth] = {};
      for (int64_t i = 0; i < rows; ++i) std::copy_n(strip.start + i * strip.start_stride, product.columns, edge[i]);
      multiply(product, {strip.row, edge[0], kWidth, edge[0], kWidth, strip.upcoming, strip.upcoming_step});
      for (int64_t i = 0; i < rows; ++i) std::copy_n(edge[i], product.columns, strip.out + i * strip.out_stride);
    }
    strip.upcoming += strip.upcoming_step * (product.words / 4 * fetches_of(rows));
  }
}

void copy_panel(const PanelSource& source, Word* panel) {
  const Floats d;
  auto* to = reinterpret_cast<float*>(panel);
  for (int64_t k = 0; k < source.depth; ++k, to += kWidth) {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    // The next panel mostly lies beside this one.
    __builtin_prefetch(from + kWidth + kLanes - 1, 0, 2);
    __builtin_prefetch(from + 2 * kWidth - 1, 0, 2);
    hn::StoreU(hn::LoadU(d, from), d, to);
    hn::StoreU(hn::LoadU(d, from + kLanes), d, to + kLanes);
  }
}

#if HWY_TARGET != HWY_SCALAR
template <class Sum, class Rounding, class PanelRounding = Rounding>
WordKernels word_kernels() {
  return {Rounding::kPerWord, &multiply_panel<Sum>, &round_line<Rounding>, &round_line<PanelRounding>,
          &round_panel<PanelRounding>};
}
#endif

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
/// Also writes, after each block, the sum that Int8Sum starts from.
template <class Rounding>
bool round_line_and_sum(const LineToRound& line) {
  const hn::Repartition<uint8_t, Floats> bytes;
  const hn::Repartition<uint64_t, Floats> totals;
  const bool is_finite = round_line<Rounding>(line);
  Word* words = line.words;
  for (int64_t k = 0; k < line.count; k += line.block, words += line.block_stride) {
    const int64_t count = ceil_div(std::min(line.block, line.count - k), 4 * kLanes) * kLanes;
    auto sums = hn::Zero(totals);
    for (int64_t i = 0; i < count; i += kLanes) {
      sums = hn::Add(
          sums, hn::SumsOf8(hn::Xor(hn::LoadU(bytes, reinterpret_cast<uint8_t*>(words + i)), hn::Set(bytes, 128))));
    }
    words[count] = static_cast<Word>(128 * (count * 4 * 128 - hn::GetLane(hn::SumOfLanes(totals, sums))));
  }
  return is_finite;
}

template <bool kHasVnni>
void set_integer_kernels(MicroKernels& kernels) {
  // Without VNNI, the sum of two products has to fit in 16 bits.
  using LineRounding = ToInt8<kHasVnni ? 127 : 64, 0>;
  kernels.int16 = word_kernels<Int16Sum<kHasVnni>, ToInt16>();
  kernels.int8 = word_kernels<Int8Sum<kHasVnni>, LineRounding, ToInt8<127, 128>>();
  kernels.int8.round_line = &round_line_and_sum<LineRounding>;
}
#endif

MicroKernels choose_kernels() {
  MicroKernels kernels{HWY_TARGET, kWidth, &copy_panel, {1, &multiply_panel<FloatSum>}};
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const bool has_vnni = HWY_TARGET == HWY_AVX3 ? has_avx512_vnni() : has_avx_vnni();
  (has_vnni ? set_integer_kernels<true> : set_integer_kernels<false>)(kernels);
#elif HWY_TARGET != HWY_SCALAR
  kernels.int16 = word_kernels<Int16Sum<false>, ToInt16>();
#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_EMU128
  if (has_dot_product()) kernels.int8 = word_kernels<DotProductSum, ToInt8<127, 0>>();
#endif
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
