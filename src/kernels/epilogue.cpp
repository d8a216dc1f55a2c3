// Interprets the stages on a few vectors at a time, which stay in registers from the first stage to the last.
#include "kernels/epilogue.h"

#include <algorithm>

#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/partial-inl.h"

#undef MILRUN_STAGE
#define MILRUN_STAGE HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using TileTag = hn::ScalableTag<float>;
using TileVector = hn::Vec<TileTag>;
constexpr int64_t kTileLanes = hn::MaxLanes(TileTag());
constexpr int kHeld = HWY_TARGET == HWY_AVX3 ? 8 : HWY_TARGET == HWY_EMU128 || HWY_TARGET == HWY_SCALAR ? 1 : 4;

/// The same columns of `count` rows, which are at most kHeld. The last row stands for any that are missing.
struct HeldRows {
  int64_t row;
  int64_t count;
  int64_t column;
  FirstLanes lanes;

  HWY_INLINE int64_t offset(int i, int64_t stride) const { return (row + std::min<int64_t>(i, count - 1)) * stride; }
};

template <class Change>
HWY_INLINE void change_each(TileVector* values, const Change& change) {
#pragma GCC unroll 8
  for (int i = 0; i < kHeld; ++i) values[i] = change(values[i]);
}

HWY_INLINE void load_operand(const StageOperand& operand, const HeldRows& held, TileVector* values) {
  if (operand.row_stride == 0 && operand.varies_by_column) {
    const TileVector value = held.lanes.load(operand.data + held.column);
    change_each(values, [&](TileVector) MILRUN_STAGE { return value; });
  } else if (operand.varies_by_column) {
#pragma GCC unroll 8
    for (int i = 0; i < kHeld; ++i)
      values[i] = held.lanes.load(operand.data + held.offset(i, operand.row_stride) + held.column);
  } else {
#pragma GCC unroll 8
    for (int i = 0; i < kHeld; ++i) values[i] = hn::Set(TileTag(), operand.data[held.offset(i, operand.row_stride)]);
  }
}

HWY_INLINE TileVector leaky(TileVector y, TileVector slope) {
  return hn::IfThenElse(hn::Lt(y, hn::Zero(TileTag())), hn::Mul(y, slope), y);
}

/// The levels are small, so adding kRounder rounds them.
HWY_INLINE TileVector fake_quantize(TileVector level, TileVector scale, TileVector low, TileVector of_nan) {
  const auto rounder = hn::Set(TileTag(), math::kRounder);
  const auto bounded =
      at_most(at_least(hn::IfThenElse(hn::IsNaN(level), of_nan, level), low), hn::Add(low, hn::Set(TileTag(), 255.0F)));
  return hn::Mul(hn::Sub(hn::Add(bounded, rounder), rounder), scale);
}

template <bool kIsQuick>
HWY_INLINE void apply_stage(const Stage& stage, TileVector* y) {
  const TileTag d;
  const auto a = hn::Set(d, stage.a);
  const auto b = hn::Set(d, stage.b);
  const auto c = hn::Set(d, stage.c);
  switch (stage.kind) {
    case StageKind::kScale:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return hn::Mul(x, a); });
    case StageKind::kShift:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return hn::Add(x, a); });
    case StageKind::kClamp:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return at_most(at_least(x, a), b); });
    case StageKind::kLeakyRelu:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return leaky(x, a); });
    case StageKind::kHardSwish:
      return change_each(y, [&](TileVector x) MILRUN_STAGE {
        const auto gate = at_most(at_least(hn::MulAdd(x, a, b), hn::Zero(d)), hn::Set(d, 1.0F));
        return hn::Mul(hn::IfThenZeroElse(hn::Lt(x, c), x), gate);
      });
    case StageKind::kFakeQuantize: {
      // A product with the reciprocal can fall on the other side of a tie, but by far less than fp16 would.
      const auto inverse = hn::Set(d, 1 / stage.a);
      return change_each(y, [&](TileVector x) MILRUN_STAGE {
        return fake_quantize(kIsQuick ? hn::Mul(x, inverse) : hn::Div(x, a), hn::Set(d, stage.d), b, c);
      });
    }
    case StageKind::kSigmoid:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return sigmoid<kIsQuick>(d, x); });
    case StageKind::kSilu:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return silu<kIsQuick>(d, x); });
    case StageKind::kGelu:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return gelu<kIsQuick>(d, x); });
    default:
      return change_each(y, [&](TileVector x) MILRUN_STAGE { return gelu_tanh<kIsQuick>(d, x); });
  }
}

HWY_INLINE void apply_operand(const Stage& stage, const TileVector* operand, TileVector* y) {
  const StageKind kind = stage.kind;
#pragma GCC unroll 8
  for (int i = 0; i < kHeld && kind == StageKind::kAdd; ++i)
    y[i] = hn::MulAdd(operand[i], hn::Set(TileTag(), stage.a), y[i]);
#pragma GCC unroll 8
  for (int i = 0; i < kHeld && kind == StageKind::kMul; ++i) y[i] = hn::Mul(y[i], operand[i]);
#pragma GCC unroll 8
  for (int i = 0; i < kHeld && kind == StageKind::kPrelu; ++i) y[i] = leaky(y[i], operand[i]);
}

template <bool kIsQuick>
void apply_to_rows(const Epilogue& given, const Tile& place, float* out, int64_t stride) {
  const Epilogue epilogue = given;
  const Tile tile = place;
  for (int64_t row = tile.row; row < tile.row + tile.rows; row += kHeld) {
    for (int64_t column = tile.column; column < tile.column + tile.columns; column += kTileLanes) {
      const HeldRows held{row, tile.row + tile.rows - row, column, FirstLanes(tile.column + tile.columns - column)};
      TileVector y[kHeld];
#pragma GCC unroll 8
      for (int i = 0; i < kHeld; ++i) y[i] = held.lanes.load(out + held.offset(i, stride) + column);
      const StageOperand* operand = epilogue.operands.data();
      for (const Stage& stage : epilogue.stages) {
        if (has_operand(stage.kind)) {
          TileVector others[kHeld] = {};
          load_operand(*operand++, held, others);
          apply_operand(stage, others, y);
        } else {
          apply_stage<kIsQuick>(stage, y);
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kHeld; ++i) held.lanes.store(y[i], out + held.offset(i, stride) + column);
    }
  }
}

}  // namespace

void apply_to_tile(bool is_quick, const Epilogue& epilogue, const Tile& tile, float* out, int64_t stride) {
  const auto apply = is_quick ? apply_to_rows<true> : apply_to_rows<false>;
  const auto lies_as_result = [&](const StageOperand& operand) {
    return operand.varies_by_column && operand.row_stride == stride;
  };
  const bool is_one_run = tile.columns == stride && std::ranges::all_of(epilogue.operands, lies_as_result);
  if (!is_one_run && (tile.rows >= kHeld || tile.columns < 2 * kTileLanes)) return apply(epilogue, tile, out, stride);
  // Each run of elements is seen as rows of one vector, so that every held vector is used.
  const int64_t length = is_one_run ? tile.rows * stride : tile.columns;
  for (int64_t row = tile.row; row < tile.row + (is_one_run ? 1 : tile.rows); ++row) {
    StageOperand operands[kMaxStages];
    std::ranges::transform(epilogue.operands, operands, [&](const StageOperand& operand) {
      const float* first = operand.data + row * operand.row_stride;
      return operand.varies_by_column ? StageOperand{first + tile.column, kTileLanes} : StageOperand{first, 0, false};
    });
    const Epilogue along{epilogue.stages, {operands, epilogue.operands.size()}};
    float* first = out + row * stride + tile.column;
    apply(along, {0, length / kTileLanes, 0, kTileLanes}, first, kTileLanes);
    if (length % kTileLanes != 0) apply(along, {length / kTileLanes, 1, 0, length % kTileLanes}, first, kTileLanes);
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
