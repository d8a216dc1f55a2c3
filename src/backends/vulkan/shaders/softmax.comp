// Softmax, in three passes over a slice.
#version 460
#define PARAMS SliceParams
#include "common.glsl"
#include "combine.glsl"
#include "slices.glsl"

void main() {
  find_slice();
  float top = -INFINITY;
  FOR_EACH_ELEMENT(i) top = at_least(top, element(i));
  top = join_floats(Reduction_Max, top);
  Sum sum = kEmptySum;
  FOR_EACH_ELEMENT(i) add(sum, exponential(element(i) - top));
  float scale = divide(1.0, join_sums(sum));
  FOR_EACH_ELEMENT(i) store_result(p.result, offsets_of(i).y, exponential(element(i) - top) * scale);
}
