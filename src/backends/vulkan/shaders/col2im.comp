// Ends a transposed convolution. A GEMM has multiplied each input position by every tap, and each output now adds the
// products that land on it.
#version 460
#define PARAMS Col2imParams
#include "common.glsl"
#include "layer.glsl"

// The input position that reaches `place` through that tap, or -1.
int source_of(uint axis, uint place, uint tap) {
  int distance = int(place) + p.windows[axis].before - int(tap) * p.windows[axis].dilation;
  uint source = uint(max(distance, 0));
  uint rest = take(source, p.windows[axis].stride);
  return distance >= 0 && rest == 0u && source < uint(p.windows[axis].size) ? int(source) : -1;
}

void main() {
  uint index = global_index();
  if (index >= p.count) return;
  uint position = take(index, p.positions);
  uint channel = take(index, p.channels);
  ivec3 batch = batch_position(index, p.layer.batch);
  uint plane = position;
  uint column = take(plane, p.windows[0].outputs);
  uint row = take(plane, p.windows[1].outputs);
  uvec3 taps = uvec3(p.windows[0].taps.value, p.windows[1].taps.value, p.windows[2].taps.value);
  float sum = 0.0;
  for (uint tap_z = 0; tap_z < taps.z; ++tap_z) {
    int z = source_of(2, plane, tap_z);
    for (uint tap_y = 0; z >= 0 && tap_y < taps.y; ++tap_y) {
      int y = source_of(1, row, tap_y);
      for (uint tap_x = 0; y >= 0 && tap_x < taps.x; ++tap_x) {
        int x = source_of(0, column, tap_x);
        if (x < 0) continue;
        uint tap = ((channel * taps.z + tap_z) * taps.y + tap_y) * taps.x + tap_x;
        uint source = (z * p.windows[1].size + y) * p.windows[0].size + x;
        sum += AS(Floats, p.columns.data)[offset_in(p.columns, batch, source, tap)];
      }
    }
  }
  finish(batch, position, channel, sum);
}
