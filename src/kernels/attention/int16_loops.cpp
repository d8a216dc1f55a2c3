#include "kernels/attention/int16_loops.h"

#include <array>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention/int16_loops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

#if HWY_TARGET != HWY_SCALAR
namespace int16_flash {
namespace {

using Floats = hn::ScalableTag<float>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<std::int16_t, Floats>;
using FloatVector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kWidth = 2 * kLanes;

template <int kVectors>
void raise_tops_of(const float* scores, int64_t first, int64_t count, TopScores& tops) {
  const Floats d;
  FloatVector top[kVectors];
  hn::Vec<Ints> place[kVectors];
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    top[v] = hn::LoadU(d, tops.scores + v * kLanes);
    place[v] = hn::LoadU(Ints(), tops.positions + v * kLanes);
  }
  auto position = hn::Set(Ints(), static_cast<std::int32_t>(first));
  for (int64_t i = 0; i < count; ++i, scores += kWidth, position = hn::Add(position, hn::Set(Ints(), 1))) {
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) {
      const auto score = hn::Load(d, scores + v * kLanes);
      place[v] = hn::IfThenElse(hn::RebindMask(Ints(), hn::Gt(score, top[v])), position, place[v]);
      top[v] = hn::Max(score, top[v]);
    }
  }
#pragma GCC unroll 2
  for (int v = 0; v < kVectors; ++v) {
    hn::StoreU(top[v], d, tops.scores + v * kLanes);
    hn::StoreU(place[v], Ints(), tops.positions + v * kLanes);
  }
}

void raise_tops(const float* scores, int64_t first, int64_t count, int64_t lanes, TopScores& tops) {
  (lanes > kLanes ? raise_tops_of<2> : raise_tops_of<1>)(scores, first, count, tops);
}

/// exp(x) for x of at most 0, with a relative error of 3e-6.
HWY_INLINE FloatVector rough_exp(FloatVector x) {
  const Floats d;
#if HWY_TARGET == HWY_AVX3
  const FloatVector power = hn::Mul(x, hn::Set(d, math::kLog2E));
  const FloatVector fraction{_mm512_reduce_ps(power.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  const FloatVector series =
      math::polynomial(d, fraction, 1.0000026F, 0.69300383F, 0.24144275F, 0.052011464F, 0.013534167F);
  // Subnormal results would be slow on some CPUs.
  const __mmask16 is_normal = _mm512_cmp_ps_mask(power.raw, _mm512_set1_ps(-120), _CMP_NLT_UQ);
  return FloatVector{_mm512_maskz_scalef_ps(is_normal, series.raw, power.raw)};
#else
  return exp_nonpositive(d, x);
#endif
}

/// A sum with 2^15 has its whole part in bits 8 to 23. Each position adds another fraction before the rest is dropped.
/// Weights are all positive, and many are below one step, so rounding to the nearest would lose them all alike.
constexpr auto kDitheredRounders = [] {
  std::array<float, kWeightBlock> rounders{};
  for (int i = 0; i < kWeightBlock; ++i) rounders[i] = 0x1p15F + static_cast<float>((i * 159 + 128) % 256) / 256;
  return rounders;
}();

/// Two successive rows of a panel of weights, as one row of words.
HWY_INLINE hn::Vec<Shorts> quantize_weights(const float* weights, FloatVector inverse, const float* rounders) {
  const Floats d;
  const auto low = hn::BitCast(Ints(), hn::MulAdd(hn::Load(d, weights), inverse, hn::Set(d, rounders[0])));
  const auto high = hn::BitCast(Ints(), hn::MulAdd(hn::Load(d, weights + kWidth), inverse, hn::Set(d, rounders[1])));
  return hn::OddEven(hn::BitCast(Shorts(), hn::ShiftLeft<8>(high)), hn::BitCast(Shorts(), hn::ShiftRight<8>(low)));
}

void weigh(const Weighing& given) {
  const Floats d;
  const Weighing job = given;
  for (int64_t lane = 0; lane < job.lanes; lane += kLanes) {
    const auto top = hn::LoadU(d, job.tops + lane);
    auto sum = hn::Zero(d);
    auto peak = hn::Zero(d);
    // Squares that underflow must not make the scale too small.
    FloatVector squares[2] = {hn::Set(d, 1e-30F), hn::Set(d, 1e-30F)};
    float* row = job.scores + lane;
    for (int64_t i = 0; i < job.count; i += 2) {
#pragma GCC unroll 2
      for (int j = 0; j < 2; ++j, row += kWidth) {
        const auto share = rough_exp(hn::Sub(hn::Load(d, row), top));
        const auto weight = hn::Mul(share, hn::Set(d, job.norms[i + j]));
        hn::Store(weight, d, row);
        sum = hn::Add(sum, share);
        peak = hn::Max(peak, weight);
        squares[j] = hn::MulAdd(weight, weight, squares[j]);
      }
    }
    const auto total = hn::Add(squares[0], squares[1]);
    const auto scale =
        hn::Max(hn::Mul(hn::Sqrt(total), hn::Set(d, 1 / kInt16Length)), hn::Mul(peak, hn::Set(d, 1 / job.largest)));
    const auto inverse = hn::Div(hn::Set(d, 1.0F), scale);
    hn::StoreU(hn::Add(hn::LoadU(d, job.sums + lane), sum), d, job.sums + lane);
    hn::StoreU(total, d, job.squares + lane);
    hn::StoreU(scale, d, job.panel.scales + lane);

    auto products = hn::Zero(Ints());
    auto odd_products = hn::Zero(Ints());
    auto* words = reinterpret_cast<float*>(job.panel.words) + lane;
    row = job.scores + lane;
    for (int64_t i = 0; i < job.count; i += 4, row += 4 * kWidth, words += 2 * kWidth) {
      const auto first = quantize_weights(row, inverse, &kDitheredRounders[i]);
      const auto second = quantize_weights(row + 2 * kWidth, inverse, &kDitheredRounders[i + 2]);
      hn::Store(hn::BitCast(d, first), d, words);
      hn::Store(hn::BitCast(d, second), d, words + kWidth);
      if constexpr (HWY_TARGET == HWY_AVX3)
        products = hn::ReorderWidenMulAccumulate(Ints(), first, second, products, odd_products);
    }
    // Only AVX-512 has a micro-kernel that needs Start::kPairProducts, and the others ignore the starts.
    hn::StoreU(hn::Neg(hn::RearrangeToOddPlusEven(products, odd_products)), Ints(),
               reinterpret_cast<std::int32_t*>(job.panel.starts) + lane);
  }
}

void normalize_columns(float* block, int64_t features, int64_t count, const float* shares, float* norms,
                       float* squares) {
  const Floats d;
  HWY_ALIGN float inverses[kWeightBlock];
  for (int64_t i = count / kLanes * kLanes; i < round_up(count, kWidth); i += kLanes) {
    const auto is_used = hn::FirstN(d, std::max<int64_t>(count - i, 0));
    for (float* at = block + i; at < block + features * kWeightBlock; at += kWeightBlock)
      hn::Store(hn::IfThenElseZero(is_used, hn::Load(d, at)), d, at);
  }
  for (int64_t first = 0; first < count; first += kWidth) {
    const auto least = hn::Set(d, 1e-12F);
    FloatVector sums[2] = {least, least};
    for (int64_t feature = 0; feature < features; ++feature) {
#pragma GCC unroll 2
      for (int v = 0; v < 2; ++v) {
        const auto value = hn::Load(d, block + feature * kWeightBlock + first + v * kLanes);
        sums[v] = hn::MulAdd(hn::Mul(value, hn::Set(d, shares[feature])), value, sums[v]);
      }
    }
#pragma GCC unroll 2
    for (int v = 0; v < 2; ++v) {
      const auto norm = hn::Sqrt(sums[v]);
      hn::StoreU(norm, d, norms + first + v * kLanes);
      hn::Store(hn::Div(hn::Set(d, 1.0F), norm), d, inverses + first + v * kLanes);
    }
  }
  for (int64_t feature = 0; feature < features; ++feature, block += kWeightBlock) {
    auto sum = hn::Zero(d);
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto value = hn::Mul(hn::Load(d, block + i), hn::Load(d, inverses + i));
      hn::Store(value, d, block + i);
      sum = hn::MulAdd(value, value, sum);
    }
    squares[feature] = hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

void add_noise(const BlockSizes& block, float* noise) {
  const Floats d;
  auto steps = hn::Zero(d);
  auto weights = hn::Zero(d);
  for (int64_t lane = 0; lane < block.lanes; lane += kLanes) {
    const auto inverse = hn::LoadU(d, block.inverse_sums + lane);
    const auto is_used = hn::Gt(inverse, hn::Zero(d));
    const auto step = hn::IfThenElseZero(is_used, hn::Mul(hn::LoadU(d, block.weight_scales + lane), inverse));
    steps = hn::MulAdd(step, step, steps);
    weights = hn::MulAdd(hn::IfThenElseZero(is_used, hn::LoadU(d, block.weight_squares + lane)),
                         hn::Mul(inverse, inverse), weights);
  }
  // A rounding has a variance of 1/12, and dithering doubles that.
  steps = hn::Mul(hn::SumOfLanes(d, steps), hn::Set(d, 1.0F / 6));
  weights = hn::Mul(hn::SumOfLanes(d, weights), hn::Set(d, 1.0F / 12));
  for (int64_t i = 0; i < block.features; i += kLanes) {
    const FirstLanes lanes(block.features - i);
    const auto scale = lanes.load(block.value_scales + i);
    const auto added = hn::MulAdd(hn::Mul(weights, scale), scale, hn::Mul(steps, lanes.load(block.value_squares + i)));
    hn::StoreU(hn::Add(hn::LoadU(d, noise + i), added), d, noise + i);
  }
}

float excess_noise(const QuantizedPair& pair, float allowance) {
  const Floats d;
  auto noise = hn::Zero(d);
  auto terms = hn::Zero(d);
  for (int64_t i = 0; i < pair.count; i += kLanes) {
    const FirstLanes lanes(pair.count - i);
    const auto query = hn::Mul(lanes.load(pair.query + i), lanes.load(pair.query_factors + i));
    const auto key = hn::Mul(lanes.load(pair.key + i), lanes.load(pair.key_factors + i));
    const auto from_key = hn::Mul(query, hn::Set(d, pair.key_scale));
    const auto from_query = hn::Mul(key, hn::Set(d, pair.query_scale));
    const auto term = hn::Mul(query, key);
    noise = hn::MulAdd(from_key, from_key, hn::MulAdd(from_query, from_query, noise));
    terms = hn::MulAdd(term, term, terms);
  }
  return hn::GetLane(
      hn::SumOfLanes(d, hn::NegMulAdd(terms, hn::Set(d, allowance), hn::Mul(noise, hn::Set(d, 1.0F / 12)))));
}

void finish_row(float* row, const float* addend, float factor, int64_t count, float* squares) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const FirstLanes lanes(count - i);
    const auto result = hn::Mul(hn::Add(lanes.load(row + i), lanes.load(addend + i)), hn::Set(Floats(), factor));
    lanes.store(result, row + i);
    hn::StoreU(hn::MulAdd(result, result, hn::LoadU(Floats(), squares + i)), Floats(), squares + i);
  }
}

}  // namespace
}  // namespace int16_flash

Int16Loops target_int16_loops() {
  return {.raise_tops = &int16_flash::raise_tops,
          .weigh = &int16_flash::weigh,
          .normalize_columns = &int16_flash::normalize_columns,
          .excess_noise = &int16_flash::excess_noise,
          .add_noise = &int16_flash::add_noise,
          .finish_row = &int16_flash::finish_row};
}
#else
Int16Loops target_int16_loops() { return {}; }
#endif

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(target_int16_loops);

Int16Loops int16_loops() { return HWY_DYNAMIC_DISPATCH(target_int16_loops)(); }

}  // namespace milrun::kernels
#endif
