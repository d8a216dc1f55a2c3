#include "kernels/convert.h"

#include <algorithm>
#include <cstring>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cpp"
#include <hwy/foreach_target.h>

#include "kernels/fp16-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

void widen_fp16(const uint16_t* fp16, int64_t count, float* out) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) hn::StoreU(load_fp16(d, fp16 + i), d, out + i);
  for (; i < count; ++i) out[i] = half_to_float(fp16[i]);
}

void narrow_to_fp16(const float* values, int64_t count, uint16_t* fp16) {
  const hn::ScalableTag<float> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) store_fp16(hn::LoadU(d, values + i), d, fp16 + i);
  for (; i < count; ++i) fp16[i] = float_to_half(values[i]);
}

template <class D, class Out>
HWY_INLINE void store_integers(hn::Vec<D> values, D d, Out* out) {
  if constexpr (std::is_same_v<Out, float>) {
    const hn::Rebind<float, D> df;
    hn::StoreU(hn::ConvertTo(df, values), df, out);
  } else {
    hn::StoreU(values, d, out);
  }
}

template <class In, class Out>
void widen_small(const void* stored, int64_t first, int64_t count, Out* out) {
  const In* in = static_cast<const In*>(stored) + first;
  const hn::ScalableTag<int32_t> d;
  const int64_t lanes = hn::Lanes(d);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) {
    store_integers(hn::PromoteTo(d, hn::LoadU(hn::Rebind<In, decltype(d)>(), in + i)), d, out + i);
  }
  for (; i < count; ++i) out[i] = static_cast<Out>(in[i]);
}

template <int kBits, bool kSigned, class Out>
void widen_packed(const void* stored, int64_t first, int64_t count, Out* out) {
  constexpr int kMask = (1 << kBits) - 1;
  constexpr int kSignBit = kSigned ? 1 << (kBits - 1) : 0;
  const auto* bytes = static_cast<const uint8_t*>(stored);
  const auto element = [&](int64_t index) {
    const int64_t bit = index * kBits;
    int value = bytes[bit / 8] >> (bit % 8);
    if (bit % 8 + kBits > 8) value |= bytes[bit / 8 + 1] << (8 - bit % 8);
    return static_cast<Out>(((value & kMask) ^ kSignBit) - kSignBit);
  };
  // As many lanes as one 32-bit load feeds.
  const hn::CappedTag<uint32_t, kBits <= 2 ? 16 : kBits <= 4 ? 8 : 4> du;
  const hn::RebindToSigned<decltype(du)> d;
  const int64_t lanes = hn::Lanes(d);
  const int64_t end = first + count;
  int64_t i = first;
  for (; i < end && i % lanes != 0; ++i) out[i - first] = element(i);
  const auto shifts = hn::Mul(hn::Iota(du, 0), hn::Set(du, kBits));
  for (const int64_t end_byte = ceil_div(end * kBits, 8); i + lanes <= end && i * kBits / 8 + 4 <= end_byte;
       i += lanes) {
    uint32_t word = 0;
    std::memcpy(&word, bytes + static_cast<uint64_t>(i) * kBits / 8, sizeof word);
    if constexpr (hn::MaxLanes(du) * kBits % 8 != 0) word >>= i * kBits % 8;
    auto values = hn::BitCast(d, hn::And(hn::Shr(hn::Set(du, word), shifts), hn::Set(du, kMask)));
    if constexpr (kSigned) values = hn::Sub(hn::Xor(values, hn::Set(d, kSignBit)), hn::Set(d, kSignBit));
    store_integers(values, d, out + (i - first));
  }
  for (; i < end; ++i) out[i - first] = element(i);
}

template <class In, class Out>
void widen_wide(const void* stored, int64_t first, int64_t count, Out* out) {
  const In* in = static_cast<const In*>(stored) + first;
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<Out>(in[i]);
}

template <class Out>
void widen_integers(DType dtype, const void* stored, int64_t first, int64_t count, Out* out) {
  switch (dtype) {
    case DType::kBool:
      widen_small<uint8_t>(stored, first, count, out);
      for (int64_t i = 0; i < count; ++i) out[i] = out[i] != 0 ? 1 : 0;
      return;
    case DType::kUint8:
      return widen_small<uint8_t>(stored, first, count, out);
    case DType::kInt8:
      return widen_small<int8_t>(stored, first, count, out);
    case DType::kUint16:
      return widen_small<uint16_t>(stored, first, count, out);
    case DType::kInt16:
      return widen_small<int16_t>(stored, first, count, out);
    case DType::kInt32:
      return widen_wide<int32_t>(stored, first, count, out);
    case DType::kUint32:
      return widen_wide<uint32_t>(stored, first, count, out);
    case DType::kInt64:
      return widen_wide<int64_t>(stored, first, count, out);
    case DType::kUint64:
      return widen_wide<uint64_t>(stored, first, count, out);
    case DType::kInt4:
      return widen_packed<4, true>(stored, first, count, out);
    case DType::kUint1:
      return widen_packed<1, false>(stored, first, count, out);
    case DType::kUint2:
      return widen_packed<2, false>(stored, first, count, out);
    case DType::kUint3:
      return widen_packed<3, false>(stored, first, count, out);
    case DType::kUint4:
      return widen_packed<4, false>(stored, first, count, out);
    case DType::kUint6:
      return widen_packed<6, false>(stored, first, count, out);
    default:
      fail("expected numbers, found {} values", to_string(dtype));
  }
}

void integers_to_ints(DType dtype, const void* stored, int64_t first, int64_t count, int32_t* out) {
  widen_integers(dtype, stored, first, count, out);
}

void integers_to_floats(DType dtype, const void* stored, int64_t first, int64_t count, float* out) {
  widen_integers(dtype, stored, first, count, out);
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(widen_fp16);
HWY_EXPORT(narrow_to_fp16);
HWY_EXPORT(integers_to_ints);
HWY_EXPORT(integers_to_floats);

template <class In, class Out, class Convert>
void transform(const void* in, int64_t first, int64_t count, void* out, Convert convert) {
  const In* begin = static_cast<const In*>(in) + first;
  std::transform(begin, begin + count, static_cast<Out*>(out),
                 [&](In value) { return static_cast<Out>(convert(value)); });
}

template <class In, class Out>
void cast(const void* in, int64_t first, int64_t count, void* out) {
  transform<In, Out>(in, first, count, out, std::identity());
}

}  // namespace

void widen(DType dtype, const void* stored, int64_t first, int64_t count, void* words) {
  if (is_float(dtype)) {
    widen_to_floats(dtype, stored, first, count, static_cast<float*>(words));
  } else {
    HWY_DYNAMIC_DISPATCH(integers_to_ints)(dtype, stored, first, count, static_cast<int32_t*>(words));
  }
}

void widen_to_floats(DType dtype, const void* stored, int64_t first, int64_t count, float* out) {
  switch (dtype) {
    case DType::kFp16:
      return HWY_DYNAMIC_DISPATCH(widen_fp16)(static_cast<const uint16_t*>(stored) + first, count, out);
    case DType::kFp32:
      std::copy_n(static_cast<const float*>(stored) + first, count, out);
      return;
    case DType::kFp64:
      return cast<double, float>(stored, first, count, out);
    case DType::kBf16:
      return transform<uint16_t, float>(stored, first, count, out, bfloat_to_float);
    case DType::kFp8E4M3:
      return transform<uint8_t, float>(stored, first, count, out, fp8_e4m3_to_float);
    case DType::kFp8E5M2:
      return transform<uint8_t, float>(stored, first, count, out, fp8_e5m2_to_float);
    default:
      return HWY_DYNAMIC_DISPATCH(integers_to_floats)(dtype, stored, first, count, out);
  }
}

void narrow(DType dtype, const void* words, int64_t count, void* stored) {
  switch (dtype) {
    case DType::kFp16:
      return HWY_DYNAMIC_DISPATCH(narrow_to_fp16)(static_cast<const float*>(words), count,
                                                  static_cast<uint16_t*>(stored));
    case DType::kFp32:
    case DType::kInt32:
    case DType::kUint32:
      std::copy_n(static_cast<const std::byte*>(words), count * sizeof(Word), static_cast<std::byte*>(stored));
      return;
    case DType::kFp64:
      return cast<float, double>(words, 0, count, stored);
    case DType::kBool:
      return transform<int32_t, uint8_t>(words, 0, count, stored, [](int32_t value) { return value != 0; });
    case DType::kInt8:
    case DType::kUint8:
      return cast<int32_t, uint8_t>(words, 0, count, stored);
    case DType::kInt16:
    case DType::kUint16:
      return cast<int32_t, uint16_t>(words, 0, count, stored);
    case DType::kInt64:
    case DType::kUint64:
      return cast<int32_t, int64_t>(words, 0, count, stored);
    default:
      fail("milrun cannot store results as {}", to_string(dtype));
  }
}

void round_to_fp16(float* values, int64_t count) {
  constexpr int64_t kChunk = 1024;
  uint16_t fp16[kChunk];
  for (int64_t i = 0; i < count; i += kChunk) {
    const int64_t size = std::min(kChunk, count - i);
    narrow(DType::kFp16, values + i, size, fp16);
    widen(DType::kFp16, fp16, 0, size, values + i);
  }
}

}  // namespace milrun::kernels
#endif
