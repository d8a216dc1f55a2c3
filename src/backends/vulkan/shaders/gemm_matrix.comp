// A GEMM on matrix units. They take fp16, while values may be beyond its range. So the threads watch the values as they
// narrow them. If one overflowed, the tile is computed again in fp32, a slab at a time.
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
// It has a place in the pad, since a variable of its own could misalign the arrays. See matrices.glsl.
#define OVERFLOW_MARK slab_sums[SLAB_COLUMNS]

float slab_sum(uvec2 inner) { return slab_sums[inner.x * SLAB_STRIDE + inner.y]; }

#include "tiles.glsl"

uint two_halves(vec2 values) { return packFloat2x16(f16vec2(values)); }

void stage(uint line, uint k, Octet octet) {
  if (any(greaterThan(abs(octet.low), vec4(kLargestHalf))) || any(greaterThan(abs(octet.high), vec4(kLargestHalf))))
    OVERFLOW_MARK = 1.0;
  staged[line * LINE_STRIDE + k / 8] =
      uvec4(two_halves(octet.low.xy), two_halves(octet.low.zw), two_halves(octet.high.xy), two_halves(octet.high.zw));
}

// A tile has at least twice the lines of a slab, so those fit in `staged` as fp32.
const uint WIDE_STRIDE = CHUNK / 4 + 1;

void stage_wide(uint line, uint k, Octet octet) {
  staged[line * WIDE_STRIDE + k / 4] = floatBitsToUint(octet.low);
  staged[line * WIDE_STRIDE + k / 4 + 1] = floatBitsToUint(octet.high);
}

void multiply_slab_in_fp32(Tile tile, uvec2 corner) {
  const uint own_count = SLAB_ROWS * SLAB_COLUMNS / (4 * SUBGROUP);
  uint own_row = thread_index() % SLAB_ROWS;
  uint own_column = thread_index() / SLAB_ROWS * own_count;
  float sums[own_count];
  [[unroll]] for (uint c = 0; c < own_count; ++c) sums[c] = 0.0;
  for (uint first = tile.first_k; first < tile.end_k; first += CHUNK) {
    for (uint i = thread_index(); i < SLAB_ROWS * CHUNK / 8; i += THREADS) {
      uvec2 at = octet_place(i, READING_A, SLAB_ROWS);
      stage_wide(at.x, at.y, load_a(tile.batch, tile.row + corner.x + at.x, first + at.y));
    }
    for (uint i = thread_index(); i < SLAB_COLUMNS * CHUNK / 8; i += THREADS) {
      uvec2 at = octet_place(i, READING_B, SLAB_COLUMNS);
      stage_wide(SLAB_ROWS + at.x, at.y, load_b(tile.batch, tile.column + corner.y + at.x, first + at.y));
    }
    barrier();
    // As a loop, it would take a deep tile past kMostTurns.
    [[unroll]] for (uint k = 0; k < CHUNK / 4; ++k) {
      vec4 a = uintBitsToFloat(staged[own_row * WIDE_STRIDE + k]);
      [[unroll]] for (uint c = 0; c < own_count; ++c)
        sums[c] += dot(a, uintBitsToFloat(staged[(SLAB_ROWS + own_column + c) * WIDE_STRIDE + k]));
    }
    barrier();
  }
  [[unroll]] for (uint c = 0; c < own_count; ++c) slab_sums[own_row * SLAB_STRIDE + own_column + c] = sums[c];
}

void main() {
  Tile tile = own_tile();
  uint own_row = gl_SubgroupID / 2 * MATRIX_ROWS;
  uint own_column = gl_SubgroupID % 2 * MATRIX_COLUMNS;
  if (thread_index() == 0) OVERFLOW_MARK = 0.0;
  barrier();

  MatrixSums sums[ROW_SLABS * COLUMN_SLABS];
  [[unroll]] for (uint i = 0; i < ROW_SLABS * COLUMN_SLABS; ++i) sums[i] = MatrixSums(0.0);
  for (uint first = tile.first_k; first < tile.end_k; first += CHUNK) {
    for (uint i = thread_index(); i < TILE_ROWS * CHUNK / 8; i += THREADS) {
      uvec2 at = octet_place(i, READING_A, TILE_ROWS);
      stage(at.x, at.y, load_a(tile.batch, tile.row + at.x, first + at.y));
    }
    for (uint i = thread_index(); i < TILE_COLUMNS * CHUNK / 8; i += THREADS) {
      uvec2 at = octet_place(i, READING_B, TILE_COLUMNS);
      stage(TILE_ROWS + at.x, at.y, load_b(tile.batch, tile.column + at.x, first + at.y));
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

  bool has_overflowed = OVERFLOW_MARK != 0.0;
  [[dont_unroll]] for (uint slab = 0; slab < ROW_SLABS * COLUMN_SLABS; ++slab) {
    if (has_overflowed) {
      multiply_slab_in_fp32(tile, corner_of(slab));
    } else {
      // Registers cannot be indexed by a variable.
      [[unroll]] for (uint known = 0; known < ROW_SLABS * COLUMN_SLABS; ++known) {
        if (known == slab) coopMatStore(sums[known], slab_sums, own_row * SLAB_STRIDE + own_column, SLAB_STRIDE, kByRows);
      }
    }
    barrier();
    finish_slab(tile, slab);
    barrier();
  }
}
