// Ends a GEMM whose depth was split among workgroups. The parts are added in order, so a result never varies.
#version 460
#define PARAMS MatmulParams
#include "common.glsl"
#include "layer.glsl"

void main() {
  uint index = global_index();
  if (index >= p.count) return;
  float sum = 0.0;
  for (uint part = 0; part < p.parts.value; ++part) sum += AS(Floats, p.partial_sums)[part * p.count + index];
  // Here a tile is one result.
  uint column = take(index, p.column_tiles);
  uint row = take(index, p.row_tiles);
  finish(batch_position(index, p.layer.batch), row, column, sum);
}
