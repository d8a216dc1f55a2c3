#include "kernels/epilogue.h"

#include <algorithm>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using TileTag = hn::ScalableTag<float>;
constexpr int64_t kTileLanes = hn::MaxLanes(TileTag());

template <Activation kActivation, bool kIsQuick>
HWY_INLINE hn::Vec<TileTag> activate(hn::Vec<TileTag> x) {
  const TileTag d;
  if constexpr (kActivation == Activation::kRelu) return at_least(x, hn::Zero(d));
  if constexpr (kActivation == Activation::kSilu) return silu<kIsQuick>(d, x);
  if constexpr (kActivation == Activation::kGelu) return gelu<kIsQuick>(d, x);
  if constexpr (kActivation == Activation::kGeluTanh) return gelu_tanh<kIsQuick>(d, x);
  return x;
}

/// For a whole number of vectors in each row.
template <Activation kActivation, bool kIsQuick>
void apply_to_rows(const Epilogue& epilogue, int64_t first, int64_t rows, int64_t count, int64_t stride, float* out) {
  const TileTag d;
  const auto factor = hn::Set(d, epilogue.factor);
  const float* addend = epilogue.addend;
  const float* gate = epilogue.gate;
  for (int64_t row = 0; row < rows; ++row, first += stride) {
    for (int64_t i = first; i < first + count; i += kTileLanes) {
      auto y = hn::LoadU(d, out + i);
      y = activate<kActivation, kIsQuick>(addend != nullptr ? hn::MulAdd(y, factor, hn::LoadU(d, addend + i))
                                                            : hn::Mul(y, factor));
      hn::StoreU(gate != nullptr ? hn::Mul(y, hn::LoadU(d, gate + i)) : y, d, out + i);
    }
  }
}

template <bool kIsQuick>
constexpr decltype(&apply_to_rows<Activation::kNone, false>) kLoops[] = {
    &apply_to_rows<Activation::kNone, false>, &apply_to_rows<Activation::kRelu, false>,
    &apply_to_rows<Activation::kSilu, kIsQuick>, &apply_to_rows<Activation::kGelu, kIsQuick>,
    &apply_to_rows<Activation::kGeluTanh, kIsQuick>};

}  // namespace

void apply_to_tile(bool is_quick, const Epilogue& epilogue, const Tile& tile, float* out, int64_t stride) {
  const auto loop = (is_quick ? kLoops<true> : kLoops<false>)[static_cast<int>(epilogue.activation)];
  const bool is_one_run = tile.columns == stride;
  const int64_t rows = is_one_run ? 1 : tile.rows;
  const int64_t columns = is_one_run ? tile.rows * stride : tile.columns;
  const int64_t first = tile.row * stride + tile.column;
  const int64_t rest = columns % kTileLanes;
  loop(epilogue, first, rows, columns - rest, stride, out);
  for (int64_t row = 0; row < rows && rest > 0; ++row) {
    const int64_t at = first + row * stride + columns - rest;
    float last_vector[3][kTileLanes] = {};
    const auto stage = [&](const float* from, float* to) {
      return from != nullptr ? std::copy_n(from + at, rest, to) - rest : nullptr;
    };
    loop({epilogue.factor, epilogue.activation, stage(epilogue.addend, last_vector[1]),
          stage(epilogue.gate, last_vector[2])},
         0, 1, kTileLanes, 0, stage(out, last_vector[0]));
    std::copy_n(last_vector[0], rest, out + at);
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(apply_to_tile);

void apply_epilogue(Arithmetic arithmetic, const Epilogue& epilogue, const Tile& tile, float* out, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(apply_to_tile)(may_quantize(arithmetic), epilogue, tile, out, stride);
}

}  // namespace milrun::kernels
#endif
