// A convolution whose groups have too few output channels to fill a GEMM's tile, as in a depthwise one. A thread takes
// a few neighbouring channels at one position.
#version 460
#define PARAMS MatmulParams
#include "common.glsl"
#include "factors.glsl"
#include "layer.glsl"

SETTING(Setting_Columns) uint COLUMNS = 1;

void main() {
  uint index = global_index();
  if (index >= p.count) return;
  // Here a tile is what one thread takes.
  uint position = take(index, p.row_tiles);
  uint first_channel = take(index, p.column_tiles) * COLUMNS;
  ivec3 batch = batch_position(index, p.layer.batch);
  vec4 sums = vec4(0.0);
  for (uint k = 0; k < p.depth; ++k) {
    float x = load_window(batch, position, k);
    [[unroll]] for (uint c = 0; c < COLUMNS; ++c)
      sums[c] = fma(x, decode(offset_in(p.b, batch, min(first_channel + c, p.layer.columns - 1), k)), sums[c]);
  }
  for (uint c = 0; c < COLUMNS && first_channel + c < p.layer.columns; ++c) finish(batch, position, first_channel + c, sums[c]);
}
