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
    Sum sum = kEmptySum;
    FOR_EACH_ELEMENT(i) add(sum, element(i));
    mean = divide(join_sums(sum), float(p.elements.count));
  }
  Sum deviations = kEmptySum;
  Sum squares = kEmptySum;
  FOR_EACH_ELEMENT(i) {
    float deviation = element(i) - mean;
    add(deviations, deviation);
    add(squares, deviation * deviation);
  }
  // The rounding of a large mean shows in the deviations.
  float mean_error = IS_CENTERED ? join_sums(deviations) / float(p.elements.count) : 0.0;
  float spread = join_sums(squares);
  if (is_finite(spread)) spread = max(spread - mean_error * mean_error * float(p.elements.count), 0.0);
  float scale = divide(1.0, square_root(spread / p.divisor + p.epsilon));
  uint image = slice;
  uint channel = take(image, p.channels);
  FOR_EACH_ELEMENT(i) {
    precise float deviation = (element(i) - mean) - mean_error;
    float y = deviation * scale;
    if (HAS_GAMMA) y *= AS(Floats, p.gamma)[IS_PER_CHANNEL ? channel : i];
    if (HAS_BETA) y += AS(Floats, p.beta)[IS_PER_CHANNEL ? channel : i];
    store_result(p.result, offsets_of(i).y, y);
  }
}
