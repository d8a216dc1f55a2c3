// What the two GEMMs share. A workgroup computes one tile of the result, over one part of the depth. It decodes a chunk
// of both factors into shared memory, multiplies them, and goes on to the next chunk. The sums leave through shared
// memory too, a slab at a time, so that the epilogue is compiled once and its stores are adjacent.
//
// The kernel first defines TILE_ROWS, TILE_COLUMNS, SLAB_ROWS, SLAB_COLUMNS, CHUNK, and slab_sum(place).

SETTING(Setting_RowsAreAdjacent) bool ROWS_ARE_ADJACENT = false;
SETTING(Setting_IsSplit) bool IS_SPLIT = false;

struct Tile {
  uint matrix;
  ivec3 batch;
  uint row;
  uint column;
  uint part;
  uint first_k;
  uint end_k;
};

Tile own_tile() {
  Tile tile;
  tile.matrix = group_index();
  tile.row = take(tile.matrix, p.row_tiles) * TILE_ROWS;
  tile.column = take(tile.matrix, p.column_tiles) * TILE_COLUMNS;
  tile.part = take(tile.matrix, p.parts);
  tile.batch = batch_position(tile.matrix, p.layer.batch);
  tile.first_k = tile.part * p.part_depth;
  tile.end_k = min(tile.first_k + p.part_depth, p.depth);
  return tile;
}

// The row or column, and the place along the depth, of octet i of a chunk that has that many.
uvec2 octet_place(uint i, uint reading, uint count) {
  return reading >= Reading_AlongRows ? uvec2(i % count, i / count * 8) : uvec2(i / (CHUNK / 8), i % (CHUNK / 8) * 8);
}

uvec2 corner_of(uint slab) {
  return uvec2(slab / (TILE_COLUMNS / SLAB_COLUMNS) * SLAB_ROWS, slab % (TILE_COLUMNS / SLAB_COLUMNS) * SLAB_COLUMNS);
}

void finish_slab(Tile tile, uint slab) {
  uvec2 corner = corner_of(slab);
  [[dont_unroll]] for (uint i = thread_index(); i < SLAB_ROWS * SLAB_COLUMNS; i += THREADS) {
    uvec2 inner = ROWS_ARE_ADJACENT && !IS_SPLIT ? uvec2(i % SLAB_ROWS, i / SLAB_ROWS) : uvec2(i / SLAB_COLUMNS, i % SLAB_COLUMNS);
    uint row = tile.row + corner.x + inner.x;
    uint column = tile.column + corner.y + inner.y;
    if (row >= p.layer.rows || column >= p.layer.columns) continue;
    float sum = slab_sum(inner);
    if (IS_SPLIT) {
      AS(Floats, p.partial_sums)[tile.part * p.count + (tile.matrix * p.layer.rows + row) * p.layer.columns + column] = sum;
    } else {
      finish(tile.batch, row, column, sum);
    }
  }
}
