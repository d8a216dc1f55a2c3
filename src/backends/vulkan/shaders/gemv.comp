// A matmul of a few rows. A subgroup takes a few columns, and its threads share the depth, so each weight is read once.
#version 460
#define PARAMS MatmulParams
#include "common.glsl"
#include "factors.glsl"
#include "layer.glsl"

// All the rows, and the columns of a subgroup.
SETTING(Setting_Rows) uint ROWS = 1;
SETTING(Setting_Columns) uint COLUMNS = 1;

void main() {
  uint matrix = group_index();
  uint first_column = (take(matrix, p.column_tiles) * (THREADS / SUBGROUP) + gl_SubgroupID) * COLUMNS;
  ivec3 batch = batch_position(matrix, p.layer.batch);
  float sums[ROWS * COLUMNS];
  [[unroll]] for (uint i = 0; i < ROWS * COLUMNS; ++i) sums[i] = 0.0;

  for (uint k = gl_SubgroupInvocationID * 8; k < p.depth; k += SUBGROUP * 8) {
    Octet b[COLUMNS];
    [[unroll]] for (uint c = 0; c < COLUMNS; ++c) b[c] = load_b(batch, first_column + c, k);
    [[unroll]] for (uint r = 0; r < ROWS; ++r) {
      Octet a = load_a(batch, r, k);
      [[unroll]] for (uint c = 0; c < COLUMNS; ++c) sums[r * COLUMNS + c] += dot(a.low, b[c].low) + dot(a.high, b[c].high);
    }
  }

  [[unroll]] for (uint i = 0; i < ROWS * COLUMNS; ++i) {
    [[unroll]] for (uint distance = 1; distance < SUBGROUP; distance *= 2) sums[i] += subgroupShuffleXor(sums[i], distance);
  }
  for (uint i = gl_SubgroupInvocationID; i < ROWS * COLUMNS; i += SUBGROUP) {
    // Registers cannot be indexed by a variable.
    float sum = 0.0;
    [[unroll]] for (uint known = 0; known < ROWS * COLUMNS; ++known) sum = known == i ? sums[known] : sum;
    if (first_column + i % COLUMNS < p.layer.columns) finish(batch, i / COLUMNS, first_column + i % COLUMNS, sum);
  }
}
