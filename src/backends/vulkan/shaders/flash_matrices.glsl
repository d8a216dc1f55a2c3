// The two matmuls of flash.glsl on matrix units. Each gives [queries, 64] sums, which the threads pick up from `weights`.
#include "matrices.glsl"

const uint kMatrixChunk = 32;
// With a pad that spreads the lines over the memory's banks.
const uint kHalfStride = kMatrixChunk + 8;
// [queries and then keys or value features, a chunk of what is summed over]
shared float16_t halves[(TILE_ROWS + kBlock) * kHalfStride];
// It has a place in the pad, since a variable of its own could misalign the arrays.
#define OVERFLOW_MARK weights[kBlock]

const uint MATRICES = TILE_ROWS / MATRIX_ROWS * (kBlock / MATRIX_COLUMNS);
const uint SUBGROUPS = 16 * THREAD_ROWS / SUBGROUP;
const uint OWN_MATRICES = (MATRICES + SUBGROUPS - 1) / SUBGROUPS;
MatrixSums products[OWN_MATRICES];

#define FOR_EACH_MATRIX(i) FOR_EACH(i, OWN_MATRICES) if (i * SUBGROUPS + gl_SubgroupID < MATRICES)

uvec2 corner_of(uint i) {
  uint matrix = i * SUBGROUPS + gl_SubgroupID;
  return uvec2(matrix / (kBlock / MATRIX_COLUMNS) * MATRIX_ROWS, matrix % (kBlock / MATRIX_COLUMNS) * MATRIX_COLUMNS);
}

void stage_half(uint line, uint k, float value) {
  if (abs(value) > kLargestHalf) OVERFLOW_MARK = 1.0;
  halves[line * kHalfStride + k] = float16_t(value);
}

void multiply_chunk() {
  barrier();
  FOR_EACH_MATRIX(i) {
    for (uint k = 0; k < kMatrixChunk; k += MATRIX_DEPTH) {
      MatrixA a;
      MatrixB b;
      coopMatLoad(a, halves, corner_of(i).x * kHalfStride + k, kHalfStride, kByRows);
      coopMatLoad(b, halves, (TILE_ROWS + corner_of(i).y) * kHalfStride + k, kHalfStride, kByColumns);
      products[i] = coopMatMulAdd(a, b, products[i]);
    }
  }
  barrier();
}

void share_products() {
  FOR_EACH_MATRIX(i) coopMatStore(products[i], weights, corner_of(i).x * kWeightStride + corner_of(i).y, kWeightStride, kByRows);
  barrier();
}

float own_product(uint r, uint j) { return weights[(own_row + r) * kWeightStride + own_column + 16 * j]; }

void multiply_keys_as_matrices(uint first_key) {
  FOR_EACH(i, OWN_MATRICES) products[i] = MatrixSums(0.0);
  for (uint first = 0; first < p.features; first += kMatrixChunk) {
    SHARE(i, TILE_ROWS * kMatrixChunk)
      stage_half(i / kMatrixChunk, i % kMatrixChunk, load_query(i / kMatrixChunk, first + i % kMatrixChunk));
    SHARE(i, kBlock * kMatrixChunk) {
      uvec2 at = chunk_place(i, KEYS_ARE_TRANSPOSED, kBlock, kMatrixChunk);
      stage_half(TILE_ROWS + at.x, at.y, load_key(first_key + at.x, first + at.y));
    }
    multiply_chunk();
  }
  share_products();
  // A thread reads only the places that `weigh` then lets it write, so no barrier is needed between the two.
  FOR_EACH(r, ROWS) FOR_EACH(j, 4) scores[r][j] = own_product(r, j);
}

void add_values_as_matrices(uint first_key) {
  FOR_EACH(slab, (COLUMNS + 3) / 4) {
    FOR_EACH(i, OWN_MATRICES) products[i] = MatrixSums(0.0);
    [[dont_unroll]] for (uint chunk = 0; chunk < kBlock / kMatrixChunk; ++chunk) {
      FOR_EACH(r, ROWS) FOR_EACH(j, 2)
        halves[(own_row + r) * kHalfStride + own_column + 16 * j] = float16_t(chunk == 0 ? scores[r][j] : scores[r][j + 2]);
      SHARE(i, kMatrixChunk * kBlock) {
        uvec2 at = chunk_place(i, VALUES_ARE_TRANSPOSED, kMatrixChunk, kBlock);
        stage_half(TILE_ROWS + at.y, at.x, load_value(first_key + chunk * kMatrixChunk + at.x, slab * kBlock + at.y));
      }
      multiply_chunk();
    }
    share_products();
    FOR_EACH(r, ROWS) FOR_EACH(j, 4) {
      if (4 * slab + j < COLUMNS) sums[r * COLUMNS + 4 * slab + j] += own_product(r, j);
    }
  }
}
