// Ends attention whose positions were split among workgroups. A thread takes one result.
#version 460
#define PARAMS AttentionParams
#include "common.glsl"
#include "math.glsl"
#include "heads.glsl"

void main() {
  uint matrix = global_index();
  if (matrix >= p.all_rows * p.value_features) return;
  // Here a tile is one result.
  uint feature = take(matrix, p.value_tiles);
  uint group_row = take(matrix, p.row_tiles);
  float top = -INFINITY;
  for (uint part = 0; part < p.parts.value; ++part)
    top = max(top, AS(Floats, p.partial_sums)[partial_offset(part, matrix, group_row) + p.value_features]);
  float sum = 0.0;
  float weight = 0.0;
  for (uint part = 0; part < p.parts.value; ++part) {
    uint partial = partial_offset(part, matrix, group_row);
    float decay = exponential(AS(Floats, p.partial_sums)[partial + p.value_features] - shift_for(top));
    sum += decay * AS(Floats, p.partial_sums)[partial + feature];
    weight += decay * AS(Floats, p.partial_sums)[partial + p.value_features + 1];
  }
  store_mean(batch_position(matrix, p.batch), group_row, feature, sum, weight);
}
