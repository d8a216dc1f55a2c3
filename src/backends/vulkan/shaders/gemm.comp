// A GEMM in fp32, for every device. 256 threads stand in a square, and each sums blocks of 4 x 4 results in registers.
#version 460
#define PARAMS MatmulParams
#include "common.glsl"
#include "factors.glsl"
#include "layer.glsl"

// The slabs of a tile, in each of which a thread has one block.
SETTING(Setting_Rows) uint ROW_SLABS = 1;
SETTING(Setting_Columns) uint COLUMN_SLABS = 1;
SETTING(Setting_Chunk) uint CHUNK = 8;
// Threads along the rows. The others stand along the columns.
SETTING(Setting_ThreadRows) uint THREAD_ROWS = 16;

const uint SLAB_ROWS = 4 * THREAD_ROWS;
const uint SLAB_COLUMNS = 4 * 256 / THREAD_ROWS;
const uint TILE_ROWS = ROW_SLABS * SLAB_ROWS;
const uint TILE_COLUMNS = COLUMN_SLABS * SLAB_COLUMNS;

// The chunks are [depth, rows and then columns]. The pads spread a column over the memory's banks.
const uint CHUNK_STRIDE = TILE_ROWS + TILE_COLUMNS + 4;
const uint SLAB_STRIDE = SLAB_COLUMNS + 1;
shared float staged[CHUNK * CHUNK_STRIDE > SLAB_ROWS * SLAB_STRIDE ? CHUNK * CHUNK_STRIDE : SLAB_ROWS * SLAB_STRIDE];

float slab_sum(uvec2 inner) { return staged[inner.x * SLAB_STRIDE + inner.y]; }

#include "tiles.glsl"

void stage(uint line, uint k, Octet octet) {
  [[unroll]] for (uint j = 0; j < 4; ++j) {
    staged[(k + j) * CHUNK_STRIDE + line] = octet.low[j];
    staged[(k + j + 4) * CHUNK_STRIDE + line] = octet.high[j];
  }
}

vec4 four_staged(uint i) { return vec4(staged[i], staged[i + 1], staged[i + 2], staged[i + 3]); }

void main() {
  Tile tile = own_tile();
  // Written so that the compiler can see when a subgroup shares its rows, and load them once.
  uint own_row = (SUBGROUP > 256 / THREAD_ROWS ? thread_index() : gl_SubgroupID * SUBGROUP) / (256 / THREAD_ROWS) * 4;
  uint own_column = thread_index() % (256 / THREAD_ROWS) * 4;
  vec4 sums[ROW_SLABS * COLUMN_SLABS * 4];
  [[unroll]] for (uint i = 0; i < ROW_SLABS * COLUMN_SLABS * 4; ++i) sums[i] = vec4(0.0);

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
    [[dont_unroll]] for (uint k = 0; k < CHUNK; k += 4) {
      [[unroll]] for (uint step = 0; step < 4; ++step) {
        uint line = (k + step) * CHUNK_STRIDE;
        vec4 b[COLUMN_SLABS];
        [[unroll]] for (uint c = 0; c < COLUMN_SLABS; ++c) b[c] = four_staged(line + TILE_ROWS + c * SLAB_COLUMNS + own_column);
        [[unroll]] for (uint r = 0; r < ROW_SLABS; ++r) {
          vec4 a = four_staged(line + r * SLAB_ROWS + own_row);
          [[unroll]] for (uint i = 0; i < COLUMN_SLABS * 4; ++i)
            sums[r * COLUMN_SLABS * 4 + i] = fma(vec4(a[i % 4]), b[i / 4], sums[r * COLUMN_SLABS * 4 + i]);
        }
      }
    }
    barrier();
  }

  [[dont_unroll]] for (uint slab = 0; slab < ROW_SLABS * COLUMN_SLABS; ++slab) {
    // Registers cannot be indexed by a variable.
    [[unroll]] for (uint known = 0; known < ROW_SLABS * COLUMN_SLABS; ++known) {
      if (known != slab) continue;
      [[unroll]] for (uint i = 0; i < 16; ++i)
        staged[(own_row + i / 4) * SLAB_STRIDE + own_column + i % 4] = sums[known * 4 + i / 4][i % 4];
    }
    barrier();
    finish_slab(tile, slab);
    barrier();
  }
}
