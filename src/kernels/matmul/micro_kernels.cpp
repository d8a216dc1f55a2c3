#include "kernels/matmul/micro_kernels.h"

#include <algorithm>
#include <array>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/micro_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/matmul/quantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

using Floats = hn::ScalableTag<float>;
using FloatVector = hn::Vec<Floats>;

// A `Sum` is one vector of running sums, for one kind of word. `add` takes a word of A in every lane, and a panel's
// words. The integer ones are in assembly: compilers reorder integer sums until they spill, and allow a dot-product
// instruction only in a file of its own.

// GCC writes implicit constructors without the target's options, and then cannot inline others into them.
// NOLINTBEGIN(modernize-use-equals-default)

struct FloatSum {
  static constexpr bool kIsScaled = false;
  FloatVector sum;

  HWY_INLINE FloatSum() {}
  HWY_INLINE void start(const float* /*row_end*/) { sum = hn::Zero(Floats()); }
  HWY_INLINE void add(FloatVector a, FloatVector panel) { sum = hn::MulAdd(a, panel, sum); }
  HWY_INLINE FloatVector total() const { return sum; }
};

/// Holds int32 sums in a vector of floats.
struct IntegerSum {
  static constexpr bool kIsScaled = true;
  FloatVector sum;

  HWY_INLINE IntegerSum() {}
  HWY_INLINE void start(const float* /*row_end*/) { sum = hn::Zero(Floats()); }
  HWY_INLINE FloatVector total() const {
    return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), sum));
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
template <bool kHasVnni>
struct Int16Sum : IntegerSum {
  HWY_INLINE Int16Sum() {}
  HWY_INLINE void add(FloatVector a, FloatVector panel) {
    if constexpr (!kHasVnni) {
      FloatVector products;
      asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum.raw), "=&v"(products.raw)
                   : "v"(a.raw), "v"(panel.raw));
    } else if constexpr (HWY_TARGET == HWY_AVX3) {
      asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(panel.raw));
    } else {
      asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(panel.raw));
    }
  }
};

/// x86 multiplies unsigned by signed bytes, so a panel's are stored plus 128. The word after each block of a row of A
/// holds -128 times the sum of that block, and starting from it cancels the excess.
template <bool kHasVnni>
struct Int8Sum : IntegerSum {
  HWY_INLINE Int8Sum() {}
  HWY_INLINE void start(const float* row_end) { sum = hn::Set(Floats(), *row_end); }
  HWY_INLINE void add(FloatVector a, FloatVector panel) {
    if constexpr (!kHasVnni) {
      alignas(64) static constexpr auto kOnes = [] {
        std::array<std::int16_t, 32> ones{};
        ones.fill(1);
        return ones;
      }();
      FloatVector products;
      asm volatile("vpmaddubsw %2, %3, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum.raw), "=&v"(products.raw)
                   : "v"(a.raw), "v"(panel.raw), "m"(*reinterpret_cast<const FloatVector*>(kOnes.data())));
    } else if constexpr (HWY_TARGET == HWY_AVX3) {
      asm volatile("vpdpbusd %1, %2, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(panel.raw));
    } else {
      asm volatile("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(panel.raw));
    }
  }
};
#elif HWY_TARGET != HWY_SCALAR
template <bool kHasVnni>
struct Int16Sum {
  static constexpr bool kIsScaled = true;
  using Ints = hn::RebindToSigned<Floats>;
  using Shorts = hn::Repartition<std::int16_t, Floats>;
  hn::Vec<Ints> first;
  hn::Vec<Ints> second;

  HWY_INLINE Int16Sum() {}
  HWY_INLINE void start(const float* /*row_end*/) { first = second = hn::Zero(Ints()); }
  HWY_INLINE void add(FloatVector a, FloatVector panel) {
    first =
        hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), panel), first, second);
  }
  HWY_INLINE FloatVector total() const { return hn::ConvertTo(Floats(), hn::RearrangeToOddPlusEven(first, second)); }
};
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
struct DotProductSum : IntegerSum {
  HWY_INLINE DotProductSum() {}
  HWY_INLINE void add(FloatVector a, FloatVector panel) {
    asm volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(panel.raw));
  }
};
#endif

// NOLINTEND(modernize-use-equals-default)

namespace {

constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;
/// With 32 registers, a strip may be twice as tall, so the panel is loaded half as often.
constexpr int kTallStrip = HWY_TARGET == HWY_AVX3 ? 2 * kStripRows : kStripRows;
constexpr int kMiddleStrip = HWY_TARGET == HWY_AVX3 ? 8 : kStripRows;

/// The prefetches for every four words. A strip of 5 to 8 rows may be the only one of its panel, and then has to
/// prefetch the whole next panel: two cache lines for each word.
constexpr int fetches_of(int64_t rows) { return HWY_TARGET == HWY_AVX3 && rows > 4 && rows <= kMiddleStrip ? 8 : 2; }

/// The part of a MicroGemm that differs from strip to strip.
struct Strip {
  int64_t row;
  const float* start;  ///< What the sums are added to.
  int64_t start_stride;
  float* out;
  int64_t out_stride;
  const std::byte* upcoming;
  int64_t upcoming_stride;  ///< For each fetch.
};

template <class Sum, int kRows, int kVectors>
void gemm_strip(const MicroGemm& job, const Strip& strip) {
  const Floats d;
  // One pointer and the stride reach three rows without further arithmetic.
  constexpr int kTrios = (kRows + 2) / 3;
  const int64_t stride = job.a_stride * int64_t{sizeof(float)};
  const std::byte* trios[kTrios];
#pragma GCC unroll 4
  for (int i = 0; i < kTrios; ++i) trios[i] = reinterpret_cast<const std::byte*>(job.a) + (strip.row + 3 * i) * stride;
  const auto a_row = [&](int i) { return reinterpret_cast<const float*>(trios[i / 3] + i % 3 * stride); };
  const auto* panel = reinterpret_cast<const float*>(job.panel);
  Sum sums[kRows][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors].start(a_row(i / kVectors) + job.words);
  const auto add_word = [&](int64_t k) HWY_ATTR __attribute__((always_inline)) {
    FloatVector columns[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(d, panel + k * kWidth + v * kLanes);
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const FloatVector word = hn::Set(d, a_row(i)[k]);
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
  const int64_t upcoming_stride = strip.upcoming_stride;
  constexpr int kFetches = fetches_of(kRows) / 2;
  const auto fetch = [&] {
#pragma GCC unroll 4
    for (int i = 0; i < kFetches; ++i, upcoming += upcoming_stride) __builtin_prefetch(upcoming, 0, 2);
  };
  [[maybe_unused]] const float* end = panel + job.words * kWidth;
  for (const float* last = panel + job.words / 4 * 4 * kWidth; panel != last; panel += 4 * kWidth) {
    fetch();
    add_word(0);
    add_word(1);
    fetch();
    add_word(2);
    add_word(3);
    advance(4);
  }
  if constexpr (!Sum::kIsScaled) {
#pragma GCC unroll 1
    for (; panel != end; panel += kWidth, advance(1)) add_word(0);
  }

  const float* row_bias = job.accumulates ? nullptr : job.row_bias;
  const float* a_scales = job.a_scales;
  const float* panel_scales = job.panel_scales;
  const Strip place = strip;
#pragma GCC unroll 12
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      FloatVector result = hn::LoadU(d, place.start + i * place.start_stride + v * kLanes);
      if (row_bias != nullptr) result = hn::Add(result, hn::Set(d, row_bias[place.row + i]));
      if constexpr (Sum::kIsScaled) {
        const FloatVector scaled = hn::Mul(sums[i][v].total(), hn::LoadU(d, panel_scales + v * kLanes));
        result = hn::MulAdd(scaled, hn::Set(d, a_scales[place.row + i]), result);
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
  static constexpr StripKernel kShort[kStripRows] = {&gemm_strip<Sum, 1, kVectors>, &gemm_strip<Sum, 2, kVectors>,
                                                     &gemm_strip<Sum, 3, kVectors>, &gemm_strip<Sum, 4, kVectors>,
                                                     &gemm_strip<Sum, 5, kVectors>, &gemm_strip<Sum, 6, kVectors>};
  if (rows <= kStripRows) return kShort[rows - 1];
  return rows == kMiddleStrip ? &gemm_strip<Sum, kMiddleStrip, kVectors> : &gemm_strip<Sum, kTallStrip, kVectors>;
}

/// The rows of the next strip, when `left` remain. It avoids leaving one or two for the last, since those have too few
/// sums to hide the latency of a multiply-add.
int64_t strip_height(int64_t left, int64_t tallest) {
  if (left == kMiddleStrip || left == 2 * kMiddleStrip) return kMiddleStrip;
  if (left == tallest || left >= tallest + 3) return tallest;
  return left > kStripRows && left < 2 * kStripRows ? (left + 1) / 2 : std::min(left, kStripRows);
}

template <class Sum>
void gemm_panel(const MicroGemm& job) {
  if (job.rows == 0) return;
  constexpr int64_t kCacheLine = 64;
  static constexpr float kZeros[kWidth] = {};
  const auto kernel_for = job.columns > kLanes ? strip_kernel<Sum, 2> : strip_kernel<Sum, 1>;
  const bool is_whole = job.columns % kLanes == 0;
  // Rows that are a multiple of 4 kB apart fall in one set of L1, which on many CPUs holds only eight cache lines.
  const int64_t tall = job.a_stride % 1024 == 0 ? kMiddleStrip : kTallStrip;
  const int64_t first_height = strip_height(job.rows, tall);
  const int64_t fetches = ceil_div(job.rows, first_height) * (job.words / 4 * fetches_of(first_height));
  Strip strip{0, job.column_bias != nullptr ? job.column_bias : kZeros, 0};
  strip.upcoming = reinterpret_cast<const std::byte*>(job.panel);
  if (job.upcoming_bytes > 0 && fetches > 0) {
    strip.upcoming = job.upcoming;
    strip.upcoming_stride = std::min(kCacheLine, ceil_div(job.upcoming_bytes, fetches));
  }
  for (int64_t rows = 0; strip.row < job.rows; strip.row += rows) {
    rows = strip_height(job.rows - strip.row, tall);
    const StripKernel multiply = kernel_for(rows);
    strip.out = job.out + strip.row * job.out_stride;
    strip.out_stride = job.out_stride;
    if (job.accumulates) {
      strip.start = strip.out;
      strip.start_stride = strip.out_stride;
    }
    if (is_whole) {
      multiply(job, strip);
    } else {
      float edge[kTallStrip][kWidth] = {};
      for (int64_t i = 0; i < rows; ++i) std::copy_n(strip.start + i * strip.start_stride, job.columns, edge[i]);
      multiply(job, {strip.row, edge[0], kWidth, edge[0], kWidth, strip.upcoming, strip.upcoming_stride});
      for (int64_t i = 0; i < rows; ++i) std::copy_n(edge[i], job.columns, strip.out + i * strip.out_stride);
    }
    strip.upcoming += strip.upcoming_stride * (job.words / 4 * fetches_of(rows));
  }
}

void copy_panel(const PanelSource& source, Word* panel) {
  const Floats d;
  auto* to = reinterpret_cast<float*>(panel);
  for (int64_t k = 0; k < source.k_size; ++k, to += kWidth) {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    hn::StoreU(hn::LoadU(d, from), d, to);
    hn::StoreU(hn::LoadU(d, from + kLanes), d, to + kLanes);
  }
}

#if HWY_TARGET != HWY_SCALAR
template <class Sum, class Quantizer, class PanelQuantizer = Quantizer>
WordKernels word_kernels() {
  return {Quantizer::kPerWord, &gemm_panel<Sum>, &quantize_row<Quantizer>, &quantize_row<PanelQuantizer>,
          &quantize_panel<PanelQuantizer>};
}
#endif

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
/// Also writes, after each block, the sum that Int8Sum starts from.
template <class Quantizer>
bool quantize_row_and_sum(const RowToQuantize& row) {
  const hn::Repartition<uint8_t, Floats> bytes;
  const hn::Repartition<uint64_t, Floats> totals;
  const bool is_finite = quantize_row<Quantizer>(row);
  Word* words = row.words;
  for (int64_t k = 0; k < row.count; k += row.block, words += row.block_stride) {
    const int64_t count = ceil_div(std::min(row.block, row.count - k), 4 * kLanes) * kLanes;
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
  using RowQuantizer = ToInt8<kHasVnni ? 127 : 64, 0>;
  kernels.int16 = word_kernels<Int16Sum<kHasVnni>, ToInt16>();
  kernels.int8 = word_kernels<Int8Sum<kHasVnni>, RowQuantizer, ToInt8<127, 128>>();
  kernels.int8.quantize_row = &quantize_row_and_sum<RowQuantizer>;
}
#endif

MicroKernels choose_kernels() {
  MicroKernels kernels{
      .target = HWY_TARGET, .width = kWidth, .copy_panel = &copy_panel, .fp32 = {.gemm = &gemm_panel<FloatSum>}};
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
