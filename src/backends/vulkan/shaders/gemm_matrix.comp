// A GEMM on matrix units. They take fp16, while values may be beyond its range. So the threads note the largest values
// as they narrow them. If one overflowed, the tile is computed again, with a power of two for each row and each column.
#version 460
#define MATRIX
#define PARAMS MatmulParams
#include "common.glsl"
#include "factors.glsl"
#include "layer.glsl"
#include "matrices.glsl"

// The slabs of a tile, in each of which each of the four subgroups has one matrix.
SETTING(Setting_Rows) uint ROW_SLABS = 1;
SETTING(Setting_Columns) uint COLUMN_SLABS = 1;
SETTING(Setting_Chunk) uint CHUNK = 32;

const uint SLAB_ROWS = 2 * MATRIX_ROWS;
const uint SLAB_COLUMNS = 2 * MATRIX_COLUMNS;
const uint TILE_ROWS = ROW_SLABS * SLAB_ROWS;
const uint TILE_COLUMNS = COLUMN_SLABS * SLAB_COLUMNS;
// A line is a row of the tile or, after those, a column.
const uint LINES = TILE_ROWS + TILE_COLUMNS;

// [lines, octets], with a pad that spreads the lines over the memory's banks.
const uint LINE_STRIDE = CHUNK / 8 + 1;
shared uvec4 staged[LINES * LINE_STRIDE];
const uint SLAB_STRIDE = SLAB_COLUMNS + 4;
shared float slab_sums[SLAB_ROWS * SLAB_STRIDE];
// Each line is divided by 2 to this power.
shared uint exponents[LINES];
shared bool has_overflowed;

float power_of(int exponent) { return intBitsToFloat((127 + exponent) << 23); }

float slab_sum(uvec2 corner, uvec2 inner) {
  precise float sum = slab_sums[inner.x * SLAB_STRIDE + inner.y] * power_of(int(exponents[corner.x + inner.x]));
  precise float unscaled = sum * power_of(int(exponents[TILE_ROWS + corner.y + inner.y]));
  return unscaled;
}

#include "tiles.glsl"

uint two_halves(vec2 values) { return packFloat2x16(f16vec2(values)); }

void stage(uint line, uint k, Octet octet, bool is_scaled) {
  if (is_scaled) {
    float scale = power_of(-int(exponents[line]));
    octet = Octet(octet.low * scale, octet.high * scale);
  } else {
    vec4 sizes = max(abs(octet.low), abs(octet.high));
    float top = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    if (top > kLargestHalf) {
      // That leaves it below 2^15.
      atomicMax(exponents[line], (floatBitsToUint(top) >> 23) - 127u - 14u);
      has_overflowed = true;
    }
  }
  staged[line * LINE_STRIDE + k / 8] =
      uvec4(two_halves(octet.low.xy), two_halves(octet.low.zw), two_halves(octet.high.xy), two_halves(octet.high.zw));
}

void main() {
  Tile tile = own_tile();
  uint own_row = gl_SubgroupID / 2 * MATRIX_ROWS;
  uint own_column = gl_SubgroupID % 2 * MATRIX_COLUMNS;
  for (uint line = thread_index(); line < LINES; line += THREADS) exponents[line] = 0u;
  if (thread_index() == 0) has_overflowed = false;
  barrier();

  MatrixSums sums[ROW_SLABS * COLUMN_SLABS];
  [[dont_unroll]] for (uint attempt = 0; attempt < 2; ++attempt) {
    [[unroll]] for (uint i = 0; i < ROW_SLABS * COLUMN_SLABS; ++i) sums[i] = MatrixSums(0.0);
    for (uint first = tile.first_k; first < tile.end_k; first += CHUNK) {
      for (uint i = thread_index(); i < TILE_ROWS * CHUNK / 8; i += THREADS) {
        uvec2 at = octet_place(i, READING_A, TILE_ROWS);
        stage(at.x, at.y, load_a(tile.batch, tile.row + at.x, first + at.y), attempt > 0);
      }
      for (uint i = thread_index(); i < TILE_COLUMNS * CHUNK / 8; i += THREADS) {
        uvec2 at = octet_place(i, READING_B, TILE_COLUMNS);
        stage(TILE_ROWS + at.x, at.y, load_b(tile.batch, tile.column + at.x, first + at.y), attempt > 0);
      }
      barrier();
      [[dont_unroll]] for (uint k = 0; k < CHUNK; k += MATRIX_DEPTH) {
        MatrixB b[COLUMN_SLABS];
        [[unroll]] for (uint c = 0; c < COLUMN_SLABS; ++c) {
          uint line = TILE_ROWS + c * SLAB_COLUMNS + own_column;
          coopMatLoad(b[c], staged, line * LINE_STRIDE + k / 8, LINE_STRIDE, kByColumns);
        }
        [[unroll]] for (uint r = 0; r < ROW_SLABS; ++r) {
          MatrixA a;
          coopMatLoad(a, staged, (r * SLAB_ROWS + own_row) * LINE_STRIDE + k / 8, LINE_STRIDE, kByRows);
          [[unroll]] for (uint c = 0; c < COLUMN_SLABS; ++c)
            sums[r * COLUMN_SLABS + c] = coopMatMulAdd(a, b[c], sums[r * COLUMN_SLABS + c]);
        }
      }
      barrier();
    }
    if (!has_overflowed) break;
  }

  [[dont_unroll]] for (uint slab = 0; slab < ROW_SLABS * COLUMN_SLABS; ++slab) {
    // Registers cannot be indexed by a variable.
    [[unroll]] for (uint known = 0; known < ROW_SLABS * COLUMN_SLABS; ++known) {
      if (known == slab) coopMatStore(sums[known], slab_sums, own_row * SLAB_STRIDE + own_column, SLAB_STRIDE, kByRows);
    }
    barrier();
    finish_slab(tile, slab);
    barrier();
  }
}
