// One vector of running sums, for each kind of word. `add` takes a word of a line in every lane, and a panel's words.
// The integer ones are in assembly: compilers reorder integer sums until they spill, and allow a dot-product
// instruction only in a file of its own.
#if defined(MILRUN_KERNELS_MATMUL_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_MATMUL_SUMS_INL_H
#undef MILRUN_KERNELS_MATMUL_SUMS_INL_H
#else
#define MILRUN_KERNELS_MATMUL_SUMS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using FloatVector = hn::Vec<Floats>;

// GCC writes implicit constructors without the target's options, and then cannot inline others into them.
// NOLINTBEGIN(modernize-use-equals-default)

struct FloatSum {
  static constexpr bool kIsScaled = false;
  FloatVector sum;

  HWY_INLINE FloatSum() {}
  HWY_INLINE void start(const float* /*line_end*/) { sum = hn::Zero(Floats()); }
  HWY_INLINE void add(FloatVector line, FloatVector panel) { sum = hn::MulAdd(line, panel, sum); }
  HWY_INLINE FloatVector total() const { return sum; }
};

/// Holds int32 sums in a vector of floats.
struct IntegerSum {
  static constexpr bool kIsScaled = true;
  FloatVector sum;

  HWY_INLINE IntegerSum() {}
  HWY_INLINE void start(const float* /*line_end*/) { sum = hn::Zero(Floats()); }
  HWY_INLINE FloatVector total() const {
    return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), sum));
  }
};

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
template <bool kHasVnni>
struct Int16Sum : IntegerSum {
  HWY_INLINE Int16Sum() {}
  HWY_INLINE void add(FloatVector line, FloatVector panel) {
    if constexpr (!kHasVnni) {
      FloatVector products;
      asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum.raw), "=&v"(products.raw)
                   : "v"(line.raw), "v"(panel.raw));
    } else if constexpr (HWY_TARGET == HWY_AVX3) {
      asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(line.raw), "v"(panel.raw));
    } else {
      asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sum.raw) : "x"(line.raw), "x"(panel.raw));
    }
  }
};

/// x86 multiplies unsigned by signed bytes, so a panel's are 128 too large. The word after a line makes up for that.
template <bool kHasVnni>
struct Int8Sum : IntegerSum {
  HWY_INLINE Int8Sum() {}
  HWY_INLINE void start(const float* line_end) { sum = hn::Set(Floats(), *line_end); }
  HWY_INLINE void add(FloatVector line, FloatVector panel) {
    if constexpr (!kHasVnni) {
      alignas(64) static constexpr auto kOnes = [] {
        std::array<std::int16_t, 32> ones{};
        ones.fill(1);
        return ones;
      }();
      FloatVector products;
      asm volatile("vpmaddubsw %2, %3, %1\n\tvpmaddwd %4, %1, %1\n\tvpaddd %1, %0, %0"
                   : "+v"(sum.raw), "=&v"(products.raw)
                   : "v"(line.raw), "v"(panel.raw), "m"(*reinterpret_cast<const FloatVector*>(kOnes.data())));
    } else if constexpr (HWY_TARGET == HWY_AVX3) {
      asm volatile("vpdpbusd %1, %2, %0" : "+v"(sum.raw) : "v"(line.raw), "v"(panel.raw));
    } else {
      asm volatile("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sum.raw) : "x"(line.raw), "x"(panel.raw));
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
  HWY_INLINE void start(const float* /*line_end*/) { first = second = hn::Zero(Ints()); }
  HWY_INLINE void add(FloatVector line, FloatVector panel) {
    first =
        hn::ReorderWidenMulAccumulate(Ints(), hn::BitCast(Shorts(), line), hn::BitCast(Shorts(), panel), first, second);
  }
  HWY_INLINE FloatVector total() const { return hn::ConvertTo(Floats(), hn::RearrangeToOddPlusEven(first, second)); }
};
#endif

#if HWY_ARCH_ARM_A64 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128
struct DotProductSum : IntegerSum {
  HWY_INLINE DotProductSum() {}
  HWY_INLINE void add(FloatVector line, FloatVector panel) {
    asm volatile(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum.raw)
                 : "w"(line.raw), "w"(panel.raw));
  }
};
#endif

// NOLINTEND(modernize-use-equals-default)

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
