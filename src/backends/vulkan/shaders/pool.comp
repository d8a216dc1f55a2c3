// Pooling over up to three axes, as kernels/pool.h defines it. A thread takes one window.
#version 460
#define PARAMS PoolParams
#include "common.glsl"
#include "math.glsl"

SETTING(Setting_Mode) uint POOLING = 0;

void main() {
  uint target = global_index();
  if (target >= p.count) return;
  uint volume = target;
  ivec3 first, end;
  float divisor = 1.0;
  [[unroll]] for (uint axis = 0; axis < 3; ++axis) {
    WindowAxis along = p.windows[axis];
    int start = int(take(volume, along.outputs) * along.stride.value) - along.before;
    first[axis] = clamp(start, 0, along.size);
    end[axis] = clamp(start + int(along.taps.value), 0, along.size);
    int padded = min(int(along.taps.value), along.size + along.after - start);
    divisor *= float(max(POOLING == Pooling_Average ? end[axis] - first[axis] : padded, 1));
  }
  float result = -INFINITY;
  Sum sum = kEmptySum;
  for (int z = first.z; z < end.z; ++z) {
    for (int y = first.y; y < end.y; ++y) {
      int row = ((int(volume) * p.windows[2].size + z) * p.windows[1].size + y) * p.windows[0].size;
      for (int x = first.x; x < end.x; ++x) {
        float value = AS(Floats, p.x)[row + x];
        result = maximum(result, value);
        add(sum, POOLING == Pooling_L2 ? value * value : value);
      }
    }
  }
  if (POOLING != Pooling_Max) result = POOLING == Pooling_L2 ? square_root(total_of(sum)) : divide(total_of(sum), divisor);
  store_result(p.result, target, result);
}
