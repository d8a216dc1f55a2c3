// Loads and stores of the first lanes of a vector, which touch no memory beyond them.
#if defined(MILRUN_KERNELS_PARTIAL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MILRUN_KERNELS_PARTIAL_INL_H
#undef MILRUN_KERNELS_PARTIAL_INL_H
#else
#define MILRUN_KERNELS_PARTIAL_INL_H
#endif

#include <algorithm>

#include "kernels/fp16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// With AVX-512's masks, a partial load or store costs no more than a whole one.
inline constexpr bool kHasMasks = HWY_TARGET == HWY_AVX3;

/// The first `count` lanes of a vector of floats. `count` may exceed the lanes, or be 0 or less.
class FirstLanes {
 public:
  using Tag = hn::ScalableTag<float>;
  static constexpr std::int64_t kAll = hn::MaxLanes(Tag());

  HWY_INLINE explicit FirstLanes(std::int64_t count)
      : count_(std::clamp<std::int64_t>(count, 0, kAll)), mask_(hn::FirstN(Tag(), count_)) {}

  /// The other lanes are zero.
  HWY_INLINE hn::Vec<Tag> load(const float* from) const {
    if constexpr (kHasMasks) return hn::MaskedLoad(mask_, Tag(), from);
    if (HWY_LIKELY(count_ == kAll)) return hn::LoadU(Tag(), from);
    if constexpr (HWY_TARGET == HWY_AVX2) return hn::MaskedLoad(mask_, Tag(), from);
    return load_copy(from, count_);
  }

  HWY_INLINE hn::Vec<Tag> load(const std::uint16_t* fp16) const {
    if constexpr (kHasMasks) {
      const hn::Rebind<std::uint16_t, Tag> shorts;
      const auto bits = hn::MaskedLoad(hn::FirstN(shorts, count_), shorts, fp16);
      return hn::PromoteTo(Tag(), hn::BitCast(hn::Rebind<hwy::float16_t, Tag>(), bits));
    }
    return count_ == kAll ? load_fp16(Tag(), fp16) : load_copy(fp16, count_);
  }

  HWY_INLINE void store(hn::Vec<Tag> values, float* to) const {
    if constexpr (kHasMasks) return hn::BlendedStore(values, mask_, Tag(), to);
    if (HWY_LIKELY(count_ == kAll)) return hn::StoreU(values, Tag(), to);
    store_copy(values, count_, to);
  }

 private:
  template <class Element>
  static HWY_NOINLINE hn::Vec<Tag> load_copy(const Element* from, std::int64_t count) {
    Element lanes[kAll] = {};
    std::copy_n(from, count, lanes);
    return load_floats(Tag(), lanes);
  }

  static HWY_NOINLINE void store_copy(hn::Vec<Tag> values, std::int64_t count, float* to) {
    float lanes[kAll];
    hn::StoreU(values, Tag(), lanes);
    std::copy_n(lanes, count, to);
  }

  std::int64_t count_;
  hn::Mask<Tag> mask_;
};

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
