#include "kernels/matmul/micro_kernels.h"

#include <algorithm>
#include <array>

#include "core/made_once.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/matmul/micro_kernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/clamp-inl.h"
#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using FloatVector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;

// A `Product` adds the dot products of words to one vector of running sums, which is held as floats whatever its type.
// The integer ones are in assembly: compilers reorder integer sums until they spill, and allow a dot-product
// instruction only in a file of its own.

struct FloatProduct {
  static constexpr bool kIsScaled = false;
  static constexpr Start kStart = Start::kNone;
  static HWY_INLINE void add(FloatVector& sum, FloatVector a, FloatVector panel) { sum = hn::MulAdd(a, panel, sum); }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
template <bool kHasVnni>
struct Int16Product {
  static constexpr bool kIsScaled = true;
  static constexpr Start kStart = Start::kNone;
  static HWY_INLINE void add(FloatVector& sum, FloatVector a, FloatVector panel) {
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

/// x86 multiplies unsigned by signed bytes, so those of A are stored plus 128. The panel's starts cancel the excess.
template <bool kHasVnni>
struct Int8Product {
  static constexpr bool kIsScaled = true;
  static constexpr Start kStart = Start::kByteSum;
  static HWY_INLINE void add(FloatVector& sum, FloatVector a, FloatVector panel) {
    if constexpr (!kHasVnni) {
      alignas(64) static constexpr auto kOnes = [] {
        std::array<std::int16_t, 32> ones{};
        ones.fill(1);
        return ones;
      }();
      FloatVector products;
      asm volatile("vpmaddubsw %3, %2, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum.raw), "=&v"(products.raw)
                   : "v"(a.raw), "v"(panel.raw), "m"(*reinterpret_cast<const FloatVector*>(kOnes.data())));
    } else if constexpr (HWY_TARGET == HWY_AVX3) {
      asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(panel.raw));
    } else {
      asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(panel.raw));
    }
  }
};
#elif HWY_TARGET != HWY_SCALAR
template <bool kHasVnni>
struct Int16Product {
  static constexpr bool kIsScaled = true;
  static constexpr Start kStart = Start::kNone;
  static HWY_INLINE void add(FloatVector& sum, FloatVector a, FloatVector panel) {
    const hn::Repartition<std::int16_t, Floats> shorts;
    auto odd = hn::Zero(Ints());
    const auto even = hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(shorts, a), hn::BitCast(shorts, panel),
                                                    hn::Zero(Ints()), odd);
    sum = hn::BitCast(Floats(), hn::Add(hn::BitCast(Ints(), sum), hn::RearrangeToOddPlusEven(even, odd)));
  }
};
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
struct DotProduct {
  static constexpr bool kIsScaled = true;
  static constexpr Start kStart = Start::kNone;
  static HWY_INLINE void add(FloatVector& sum, FloatVector a, FloatVector panel) {
    asm volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(a.raw), "w"(panel.raw));
  }
};
#endif

// A `Sums` holds the running sums of a strip, and takes two words of each row and of the panel at a time.

// GCC writes implicit constructors without the target's options, and then cannot inline others into them.
// NOLINTBEGIN(modernize-use-equals-default)

/// The rows of a strip. One pointer and the stride reach three rows without further arithmetic.
template <int kRows>
class StripRows {
 public:
  HWY_INLINE StripRows(const Word* first, int64_t stride) : stride_(stride * int64_t{sizeof(Word)}) {
#pragma GCC unroll 4
    for (int i = 0; i < kTrios; ++i) trios_[i] = reinterpret_cast<const std::byte*>(first) + 3 * i * stride_;
  }

  HWY_INLINE const float* operator[](int i) const {
    return reinterpret_cast<const float*>(trios_[i / 3] + i % 3 * stride_);
  }

  /// With every register in use, a load that the compiler moved ahead of this would spill a sum.
  HWY_INLINE void fence() {
#pragma GCC unroll 4
    for (int i = 0; i < kTrios; ++i) asm volatile("" : "+r"(trios_[i])::"memory");
  }

  HWY_INLINE void advance(int64_t words) {
#pragma GCC unroll 4
    for (int i = 0; i < kTrios; ++i) trios_[i] += words * sizeof(Word);
  }

 private:
  static constexpr int kTrios = (kRows + 2) / 3;
  const std::byte* trios_[kTrios];
  int64_t stride_;
};

template <class Product, int kRows, int kVectors>
struct PlainSums {
  static constexpr bool kIsScaled = Product::kIsScaled;
  FloatVector sums[kRows][kVectors];

  HWY_INLINE PlainSums(const Word* /*row_starts*/, const Word* column_starts) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const auto* starts = reinterpret_cast<const float*>(column_starts);
      sums[i / kVectors][i % kVectors] =
          Product::kStart == Start::kNone ? hn::Zero(Floats()) : hn::LoadU(Floats(), starts + i % kVectors * kLanes);
    }
  }

  HWY_INLINE void add_word(StripRows<kRows>& a, const float* panel, int k) {
    FloatVector columns[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) columns[v] = hn::LoadU(Floats(), panel + k * kWidth + v * kLanes);
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const FloatVector word = hn::Set(Floats(), a[i][k]);
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) Product::add(sums[i][v], word, columns[v]);
    }
    a.fence();
  }

  HWY_INLINE void add_pair(StripRows<kRows>& a, const float* panel, int k) {
    add_word(a, panel, k);
    add_word(a, panel, k + 1);
  }

  HWY_INLINE FloatVector total(int i, int v) const {
    return kIsScaled ? hn::ConvertTo(Floats(), hn::BitCast(Ints(), sums[i][v])) : sums[i][v];
  }
};

template <class Product>
struct Plain {
  template <int kRows, int kVectors>
  using Sums = PlainSums<Product, kRows, kVectors>;
};

#if HWY_TARGET == HWY_AVX3
/// Winograd's inner product trades half of the multiplications for additions:
///
///     a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
///
/// The last two terms each depend on one operand only, so they are summed once, as its starts. In integers the result
/// is exact, provided that a + b fits in int16. AMD's cores have four vector pipes, of which two multiply. With this
/// form in two rows of three and the plain form in the third, all four are busy, and Zen 5 does 1.45 times the work.
template <int kRows, int kVectors>
struct InnerProductSums : PlainSums<Int16Product<true>, kRows, kVectors> {
  using Base = PlainSums<Int16Product<true>, kRows, kVectors>;
  using Base::sums;

  static constexpr bool is_plain(int row) { return row % 3 == 2; }

  HWY_INLINE InnerProductSums(const Word* row_starts, const Word* column_starts) : Base(nullptr, nullptr) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      if (is_plain(i / kVectors)) continue;
      const auto columns = hn::LoadU(Ints(), reinterpret_cast<const int32_t*>(column_starts) + i % kVectors * kLanes);
      const auto row = hn::Set(Ints(), static_cast<int32_t>(row_starts[i / kVectors]));
      sums[i / kVectors][i % kVectors] = hn::BitCast(Floats(), hn::Add(columns, row));
    }
  }

  HWY_INLINE void add_pair(StripRows<kRows>& a, const float* panel, int k) {
    FloatVector columns[2][kVectors];
#pragma GCC unroll 4
    for (int i = 0; i < 2 * kVectors; ++i)
      columns[i / kVectors][i % kVectors] =
          hn::LoadU(Floats(), panel + (k + i / kVectors) * kWidth + i % kVectors * kLanes);
#pragma GCC unroll 12
    for (int i = 0; i < kRows; ++i) {
      const FloatVector words[2] = {hn::Set(Floats(), a[i][k]), hn::Set(Floats(), a[i][k + 1])};
      if (is_plain(i)) {
#pragma GCC unroll 4
        for (int j = 0; j < 2 * kVectors; ++j)
          Int16Product<true>::add(sums[i][j % kVectors], words[j / kVectors], columns[j / kVectors][j % kVectors]);
      } else {
#pragma GCC unroll 2
        for (int v = 0; v < kVectors; ++v) {
          FloatVector first;
          FloatVector second;
          asm volatile("vpaddw %3, %6, %1\n\tvpaddw %4, %5, %2\n\tvpdpwssd %1, %2, %0"
                       : "+v"(sums[i][v].raw), "=&v"(first.raw), "=&v"(second.raw)
                       : "v"(words[0].raw), "v"(words[1].raw), "v"(columns[0][v].raw), "v"(columns[1][v].raw));
        }
      }
      asm volatile("" ::: "memory");
    }
    a.fence();
  }
};

/// With one vector, the loads of A are the limit, and the plain form is as quick.
struct InnerProduct {
  template <int kRows, int kVectors>
  using Sums =
      std::conditional_t<kVectors == 1, PlainSums<Int16Product<true>, kRows, 1>, InnerProductSums<kRows, kVectors>>;
};
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
/// A pairwise addition for each multiplication would cost more than keeping the two halves of each vector apart.
template <int kRows, int kVectors>
struct WideningSums {
  static constexpr bool kIsScaled = true;
  int32x4_t sums[kRows][kVectors][2] = {};

  HWY_INLINE WideningSums(const Word* /*row_starts*/, const Word* /*column_starts*/) {}

  HWY_INLINE void add_pair(StripRows<kRows>& a, const float* panel, int first) {
#pragma GCC unroll 2
    for (int k = first; k < first + 2; ++k) {
#pragma GCC unroll 12
      for (int i = 0; i < kRows * kVectors; ++i) {
        const int16x8_t word = vreinterpretq_s16_f32(vld1q_dup_f32(a[i / kVectors] + k));
        const int16x8_t columns = vreinterpretq_s16_f32(vld1q_f32(panel + k * kWidth + i % kVectors * kLanes));
        int32x4_t* sum = sums[i / kVectors][i % kVectors];
        sum[0] = vmlal_s16(sum[0], vget_low_s16(word), vget_low_s16(columns));
        sum[1] = vmlal_high_s16(sum[1], word, columns);
      }
      a.fence();
    }
  }

  HWY_INLINE FloatVector total(int i, int v) const {
    return FloatVector(vcvtq_f32_s32(vpaddq_s32(sums[i][v][0], sums[i][v][1])));
  }
};

struct Widening {
  template <int kRows, int kVectors>
  using Sums = WideningSums<kRows, kVectors>;
};

/// The i8mm extension multiplies two rows by two columns of eight bytes at once, which is twice the work of a dot
/// product. Each vector of sums is such a square. An odd last row is paired with itself.
template <int kRows, int kVectors>
struct SquareSums {
  static constexpr bool kIsScaled = true;
  static constexpr int kPairs = (kRows + 1) / 2;
  int32x4_t sums[kPairs][2 * kVectors] = {};

  HWY_INLINE SquareSums(const Word* /*row_starts*/, const Word* /*column_starts*/) {}

  HWY_INLINE void add_pair(StripRows<kRows>& a, const float* panel, int k) {
    float32x4_t columns[2 * kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      const float32x4_t first = vld1q_f32(panel + k * kWidth + v * kLanes);
      const float32x4_t second = vld1q_f32(panel + (k + 1) * kWidth + v * kLanes);
      columns[2 * v] = vzip1q_f32(first, second);
      columns[2 * v + 1] = vzip2q_f32(first, second);
    }
#pragma GCC unroll 6
    for (int i = 0; i < kPairs; ++i) {
      const float32x4_t rows = vcombine_f32(vld1_f32(a[2 * i] + k), vld1_f32(a[std::min(2 * i + 1, kRows - 1)] + k));
#pragma GCC unroll 4
      for (int j = 0; j < 2 * kVectors; ++j)
        asm volatile(".arch armv8.2-a+dotprod+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b"
                     : "+w"(sums[i][j])
                     : "w"(rows), "w"(columns[j]));
    }
    a.fence();
  }

  HWY_INLINE FloatVector total(int i, int v) const {
    const int64x2_t left = vreinterpretq_s64_s32(sums[i / 2][2 * v]);
    const int64x2_t right = vreinterpretq_s64_s32(sums[i / 2][2 * v + 1]);
    return FloatVector(
        vcvtq_f32_s32(vreinterpretq_s32_s64(i % 2 == 0 ? vzip1q_s64(left, right) : vzip2q_s64(left, right))));
  }
};

struct Squares {
  template <int kRows, int kVectors>
  using Sums = SquareSums<kRows, kVectors>;
};
#endif

// NOLINTEND(modernize-use-equals-default)

/// With 32 registers, a strip may be twice as tall, so the panel is loaded half as often.
constexpr int kTallStrip = HWY_TARGET == HWY_AVX3 ? 2 * kStripRows : kStripRows;
constexpr int kMiddleStrip = HWY_TARGET == HWY_AVX3 ? 8 : kStripRows;

/// The prefetches of each upcoming range for every four words. A strip of 5 to 8 rows may be the only one of its panel,
/// and then has to prefetch the whole next panel: two cache lines for each word.
constexpr int fetches_of(int64_t rows) { return HWY_TARGET == HWY_AVX3 && rows > 4 && rows <= kMiddleStrip ? 4 : 2; }

struct Prefetch {
  const std::byte* next;
  int64_t stride;
};

/// The part of a MicroGemm that differs from strip to strip.
struct Strip {
  int64_t row;
  const float* start;  ///< What the sums are added to.
  int64_t start_stride;
  float* out;
  int64_t out_stride;
  Prefetch upcoming[2];
};

template <class Kind, int kRows, int kVectors>
void gemm_strip(const MicroGemm& job, Strip& strip) {
  const Floats d;
  using Sums = Kind::template Sums<kRows, kVectors>;
  StripRows<kRows> a(job.a.words + strip.row * job.a.stride, job.a.stride);
  const auto* panel = reinterpret_cast<const float*>(job.panel.words);
  Sums sums(Sums::kIsScaled ? job.a.starts + strip.row : nullptr, job.panel.starts);
  Prefetch first = strip.upcoming[0];
  Prefetch second = strip.upcoming[1];
  constexpr int kFetchesOfPair = fetches_of(kRows) / 2;
  const auto fetch = [&]() __attribute__((always_inline)) {
#pragma GCC unroll 2
    for (int i = 0; i < kFetchesOfPair; ++i, first.next += first.stride, second.next += second.stride) {
      __builtin_prefetch(first.next, 0, 2);
      __builtin_prefetch(second.next, 0, 2);
    }
  };
  for (const float* last = panel + job.words / 4 * 4 * kWidth; panel != last; panel += 4 * kWidth) {
    fetch();
    sums.add_pair(a, panel, 0);
    fetch();
    sums.add_pair(a, panel, 2);
    a.advance(4);
  }
  strip.upcoming[0].next = first.next;
  strip.upcoming[1].next = second.next;
  if constexpr (Sums::kIsScaled) {
    if (job.words % 4 != 0) sums.add_pair(a, panel, 0);
  } else {
#pragma GCC unroll 1
    for (int64_t left = job.words % 4; left > 0; --left, panel += kWidth, a.advance(1)) sums.add_word(a, panel, 0);
  }

  const float* a_scales = Sums::kIsScaled ? job.a.scales + strip.row : nullptr;
  FloatVector panel_scales[kVectors];
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v)
    panel_scales[v] = Sums::kIsScaled ? hn::LoadU(d, job.panel.scales + v * kLanes) : hn::Zero(d);
  const FirstLanes last(kHasMasks ? job.columns - (kVectors - 1) * kLanes : kLanes);
  // Each step goes over all the results, so that its condition is tested once.
  FloatVector results[kRows * kVectors];
  const auto each_result = [&](const auto& step) HWY_ATTR __attribute__((always_inline)) {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) step(i / kVectors, i % kVectors, results[i]);
  };
  const float* start = strip.start;
  const int64_t start_stride = strip.start_stride;
  each_result([&](int i, int v, FloatVector& result) HWY_ATTR __attribute__((always_inline)) {
    const FloatVector before = v + 1 < kVectors ? hn::LoadU(d, start + v * kLanes) : last.load(start + v * kLanes);
    if constexpr (Sums::kIsScaled) {
      result = hn::MulAdd(hn::Mul(sums.total(i, v), panel_scales[v]), hn::Set(d, a_scales[i]), before);
    } else {
      result = hn::Add(sums.total(i, v), before);
    }
    if (v + 1 == kVectors) start += start_stride;
  });
  if (!job.accumulates && job.row_bias != nullptr) {
    const float* bias = job.row_bias + strip.row;
    each_result([&](int i, int, FloatVector& result) HWY_ATTR
                __attribute__((always_inline)) { result = hn::Add(result, hn::Set(d, bias[i])); });
  }
  if (job.clamp != nullptr) apply_clamp<kRows * kVectors>(*job.clamp, results);
  float* out = strip.out;
  const int64_t out_stride = strip.out_stride;
  each_result([&](int, int v, FloatVector& result) HWY_ATTR __attribute__((always_inline)) {
    v + 1 < kVectors ? hn::StoreU(result, d, out + v * kLanes) : last.store(result, out + v * kLanes);
    if (v + 1 == kVectors) out += out_stride;
  });
}

using StripKernel = void (*)(const MicroGemm&, Strip&);

template <class Kind, int kVectors>
StripKernel strip_kernel(int64_t rows) {
  static constexpr StripKernel kShort[kStripRows] = {&gemm_strip<Kind, 1, kVectors>, &gemm_strip<Kind, 2, kVectors>,
                                                     &gemm_strip<Kind, 3, kVectors>, &gemm_strip<Kind, 4, kVectors>,
                                                     &gemm_strip<Kind, 5, kVectors>, &gemm_strip<Kind, 6, kVectors>};
  if (rows <= kStripRows) return kShort[rows - 1];
  return rows == kMiddleStrip ? &gemm_strip<Kind, kMiddleStrip, kVectors> : &gemm_strip<Kind, kTallStrip, kVectors>;
}

/// The rows of the next strip, when `left` remain. It avoids leaving one or two for the last, since those have too few
/// sums to hide the latency of a multiply-add.
HWY_INLINE int64_t strip_height(int64_t left, int64_t tallest) {
  if (left >= 2 * kMiddleStrip + 1) return tallest;
  if (left == kMiddleStrip || left == 2 * kMiddleStrip) return kMiddleStrip;
  if (left == tallest || left >= tallest + 3) return tallest;
  return left > kStripRows && left < 2 * kStripRows ? (left + 1) / 2 : std::min(left, kStripRows);
}

/// Spreads the upcoming ranges over the prefetches that the strips will make. If there is only one, it takes both.
void plan_prefetches(const MicroGemm& job, int64_t tall, Prefetch* upcoming) {
  constexpr int64_t kCacheLine = 64;
  const auto* idle = reinterpret_cast<const std::byte*>(job.panel.words);
  upcoming[0] = upcoming[1] = {idle, 0};
  if (job.upcoming[0].empty() && job.upcoming[1].empty()) return;
  const int64_t height = strip_height(job.rows, tall);
  const auto fetches = static_cast<float>(std::max<int64_t>(job.rows * (job.words / 4) * fetches_of(height), 1));
  const auto stride_for = [&](size_t bytes, int64_t most) {
    return std::min(most, static_cast<int64_t>(static_cast<float>(bytes * height) / fetches) + 1);
  };
  if (job.upcoming[0].empty() || job.upcoming[1].empty()) {
    const std::span<const std::byte> only = job.upcoming[job.upcoming[0].empty() ? 1 : 0];
    const int64_t stride = stride_for(only.size(), 2 * kCacheLine);
    upcoming[0] = {only.data(), stride};
    if (stride > kCacheLine) upcoming[1] = {only.data() + stride / 2, stride};
    return;
  }
  for (int i = 0; i < 2; ++i) upcoming[i] = {job.upcoming[i].data(), stride_for(job.upcoming[i].size(), kCacheLine)};
}

template <class Kind>
void gemm_panel(const MicroGemm& job) {
  static constexpr float kZeros[kWidth] = {};
  const bool is_wide = job.columns > kLanes;
  const bool is_whole = kHasMasks || job.columns % kLanes == 0;
  // Rows that are a multiple of 4 kB apart fall in one set of L1, which on many CPUs holds only eight cache lines.
  const int64_t tall = job.a.stride % 1024 == 0 ? kMiddleStrip : kTallStrip;
  const float* bias = job.column_bias != nullptr ? job.column_bias : kZeros;
  Strip strip;
  plan_prefetches(job, tall, strip.upcoming);
  strip.row = 0;
  for (int64_t rows = 0; strip.row < job.rows; strip.row += rows) {
    rows = strip_height(job.rows - strip.row, tall);
    const StripKernel multiply = is_wide ? strip_kernel<Kind, 2>(rows) : strip_kernel<Kind, 1>(rows);
    float* out = job.out + strip.row * job.out_stride;
    strip.out = out;
    strip.out_stride = job.out_stride;
    strip.start = job.accumulates ? out : bias;
    strip.start_stride = job.accumulates ? job.out_stride : 0;
    if (is_whole) {
      multiply(job, strip);
      continue;
    }
    float edge[kTallStrip][kWidth] = {};
    for (int64_t i = 0; i < rows; ++i) std::copy_n(strip.start + i * strip.start_stride, job.columns, edge[i]);
    strip.start = strip.out = edge[0];
    strip.start_stride = strip.out_stride = kWidth;
    multiply(job, strip);
    for (int64_t i = 0; i < rows; ++i) std::copy_n(edge[i], job.columns, out + i * job.out_stride);
  }
}

void copy_panel(const PanelSource& source, int64_t count, Word* panel) {
  const Floats d;
  auto* to = reinterpret_cast<float*>(panel);
  for (int64_t k = 0; k < count; ++k, to += kWidth) {
    const float* from = source.data + (source.offsets != nullptr ? source.offsets[k] : k * source.stride);
    hn::StoreU(hn::LoadU(d, from), d, to);
    hn::StoreU(hn::LoadU(d, from + kLanes), d, to + kLanes);
  }
}

/// For Winograd's inner product, a weight and an activation may add up to 32767 at most. Activations get more of that
/// range by default, as they have more outliers.
template <class Kind>
WordKernels int16_kernels(double speed, Start start = Start::kNone) {
  const bool shares_range = start == Start::kPairProducts;
  const OperandForm form{.quantizer = quantizer_for(2, start),
                         .largest_weight = shares_range ? 11000.0F : 32700.0F,
                         .largest_activation = shares_range ? 21760.0F : 32700.0F,
                         .movable = shares_range ? 9000.0F : 0.0F};
  return {.per_word = 2, .gemm = &gemm_panel<Kind>, .speed = speed, .a = form, .b = form};
}

template <class Kind>
WordKernels int8_kernels(double speed) {
  const OperandForm form{.quantizer = quantizer_for(4, Start::kNone), .largest_weight = 127, .largest_activation = 127};
  return {.per_word = 4, .gemm = &gemm_panel<Kind>, .speed = speed, .a = form, .b = form};
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
template <bool kHasVnni>
void set_integer_kernels(MicroKernels& kernels) {
  kernels.int16 = int16_kernels<Plain<Int16Product<kHasVnni>>>(kHasVnni ? 2 : 1.3);
  kernels.int8 = int8_kernels<Plain<Int8Product<kHasVnni>>>(kHasVnni ? 4 : 2);
  kernels.int8.a.shift = 128;
  // Without VNNI, the sum of two products has to fit in 16 bits.
  constexpr float kLargest = kHasVnni ? 127 : 64;
  kernels.int8.b = {quantizer_for(4, Start::kByteSum), kLargest, kLargest};
}
#endif

MicroKernels choose_kernels() {
  MicroKernels kernels{.target = HWY_TARGET,
                       .width = kWidth,
                       .copy_panel = &copy_panel,
                       .fp32 = {.gemm = &gemm_panel<Plain<FloatProduct>>}};
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const bool has_vnni = HWY_TARGET == HWY_AVX3 ? has_avx512_vnni() : has_avx_vnni();
  (has_vnni ? set_integer_kernels<true> : set_integer_kernels<false>)(kernels);
#if HWY_TARGET == HWY_AVX3
  if (has_vnni && is_amd()) kernels.int16 = int16_kernels<InnerProduct>(2.8, Start::kPairProducts);
#endif
#elif HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
  kernels.int16 = int16_kernels<Widening>(1);
  if (has_dot_product()) kernels.int8 = has_i8mm() ? int8_kernels<Squares>(8) : int8_kernels<Plain<DotProduct>>(4);
#elif HWY_TARGET != HWY_SCALAR
  kernels.int16 = int16_kernels<Plain<Int16Product<false>>>(2);
#endif
  return kernels;
}

}  // namespace

const MicroKernels* target_kernels() { return &made_once<choose_kernels>(); }

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_kernels);

const MicroKernels& micro_kernels() { return *HWY_DYNAMIC_DISPATCH(target_kernels)(); }

}  // namespace milrun::kernels
#endif
