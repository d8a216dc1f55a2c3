// The reductions of kernels/reduce.h.
#version 460
#define PARAMS SliceParams
#include "common.glsl"
#include "combine.glsl"
#include "slices.glsl"

SETTING(Setting_Mode) uint KIND = 0;

const bool IS_ARG = KIND >= Reduction_ArgMax;
const uint JOINING = KIND == Reduction_Product || KIND == Reduction_Max || KIND == Reduction_Min || IS_ARG ? KIND : Reduction_Sum;

uint identity() {
  if (JOINING == Reduction_Max) return IS_INTEGER ? 0x80000000u : floatBitsToUint(-INFINITY);
  if (JOINING == Reduction_Min) return IS_INTEGER ? 0x7FFFFFFFu : floatBitsToUint(INFINITY);
  if (JOINING == Reduction_Product) return IS_INTEGER ? 1u : floatBitsToUint(1.0);
  return 0u;
}

void main() {
  find_slice();
  float top = 0.0;
  if (KIND == Reduction_LogSumExp) {
    top = -INFINITY;
    FOR_EACH_ELEMENT(i) top = maximum(top, element(i));
    top = join_floats(Reduction_Max, top);
    if (!is_finite(top)) top = 0.0;
  }
  uvec2 total = uvec2(identity(), kNowhere);
  const bool adds_floats = JOINING == Reduction_Sum && !IS_INTEGER;
  Sum sum = kEmptySum;
  FOR_EACH_ELEMENT(i) {
    uint term = AS(Words, p.x)[offsets_of(i).x];
    float x = uintBitsToFloat(term);
    if (KIND == Reduction_SumOfSquares || KIND == Reduction_L2Norm) term = floatBitsToUint(x * x);
    if (KIND == Reduction_L1Norm) term = magnitude_bits(x);
    if (KIND == Reduction_LogSumExp) term = floatBitsToUint(exponential(x - top));
    if (adds_floats) {
      add(sum, uintBitsToFloat(term));
    } else {
      total = combine(JOINING, total, uvec2(term, i));
    }
  }
  if (adds_floats) total.x = floatBitsToUint(total_of(sum));
  total = join_team(JOINING, total);
  if (member != 0u || own_count == 0u) return;
  if (IS_ARG || IS_INTEGER) {
    AS(Words, p.result)[slice] = IS_ARG ? total.y : total.x;
    return;
  }
  float result = uintBitsToFloat(total.x);
  if (KIND == Reduction_Mean) result = divide(result, float(own_count));
  if (KIND == Reduction_L2Norm) result = square_root(result);
  if (KIND == Reduction_LogSum || KIND == Reduction_LogSumExp) result = logarithm(result) + top;
  store_result(p.result, slice, result);
}
