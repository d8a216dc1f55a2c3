// The norms of kernels/normalize.h. The variance has a pass of its own, so that a large mean does not cancel it.
#version 460
#define PARAMS SliceParams
#include "common.glsl"
#include "combine.glsl"
#include "slices.glsl"

SETTING(Setting_IsCentered) bool IS_CENTERED = false;
SETTING(Setting_HasGamma) bool HAS_GAMMA = false;
SETTING(Setting_HasBias) bool HAS_BETA = false;
// Whether gamma and beta have a value for each channel, and not for each position in a slice.
SETTING(Setting_Mode) bool IS_PER_CHANNEL = false;

void main() {
  find_slice();
  float mean = 0.0;
  if (IS_CENTERED) {
    FOR_EACH_ELEMENT(i) mean += element(i);
    mean = divide(join_floats(Reduction_Sum, mean), float(p.elements.count));
  }
  float squares = 0.0;
  FOR_EACH_ELEMENT(i) {
    float deviation = element(i) - mean;
    squares = fma(deviation, deviation, squares);
  }
  float scale = divide(1.0, square_root(join_floats(Reduction_Sum, squares) / p.divisor + p.epsilon));
  uint image = slice;
  uint channel = take(image, p.channels);
  FOR_EACH_ELEMENT(i) {
    float y = (element(i) - mean) * scale;
    if (HAS_GAMMA) y *= AS(Floats, p.gamma)[IS_PER_CHANNEL ? channel : i];
    if (HAS_BETA) y += AS(Floats, p.beta)[IS_PER_CHANNEL ? channel : i];
    store_result(p.result, offsets_of(i).y, y);
  }
}
