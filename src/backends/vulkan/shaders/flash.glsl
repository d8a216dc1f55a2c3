// Flash attention. A workgroup takes a tile of queries and of value features, and goes through its part of the keys a
// block at a time, with a running softmax. Its threads stand in 16 columns. Thread (r, c) has the scores of ROWS rows
// for keys c, c + 16 and so on, and their sums for value features c, c + 16 and so on.
//
// With MATRIX, the two matmuls run on matrix units. If a value is beyond fp16's range, the tile is computed again in fp32.
#include "math.glsl"
#include "heads.glsl"

SETTING(Setting_Rows) uint ROWS = 1;
SETTING(Setting_ThreadRows) uint THREAD_ROWS = 1;
// The value features of a thread.
SETTING(Setting_Columns) uint COLUMNS = 1;
// The features of the queries and keys, and the positions of the values, that are in shared memory at a time.
SETTING(Setting_Chunk) uint CHUNK = 1;
SETTING(Setting_KeyStorage) uint KEY_STORAGE = 0;
SETTING(Setting_ValueStorage) uint VALUE_STORAGE = 0;
// Whether neighbours in memory are neighbouring positions.
SETTING(Setting_KeysAreTransposed) bool KEYS_ARE_TRANSPOSED = false;
SETTING(Setting_ValuesAreTransposed) bool VALUES_ARE_TRANSPOSED = false;
SETTING(Setting_HasBias) bool HAS_BIAS = false;
SETTING(Setting_Mode) uint MASK = 0;
SETTING(Setting_IsSplit) bool IS_SPLIT = false;

const uint kBlock = 64;
const uint TILE_ROWS = ROWS * THREAD_ROWS;
const uint TILE_FEATURES = 16 * COLUMNS;

// The pads spread a column over the memory's banks.
const uint LINE_STRIDE = TILE_ROWS + kBlock + 1;
const uint VALUE_STRIDE = TILE_FEATURES + 1;
const uint kWeightStride = kBlock + 4;
// [features, queries and then keys], or [positions, value features].
shared float staged[CHUNK * (LINE_STRIDE > VALUE_STRIDE ? LINE_STRIDE : VALUE_STRIDE)];
// [queries, keys]. It also passes the top scores and the sums of the weights along a row of threads.
shared float weights[TILE_ROWS * kWeightStride];

ivec3 batch;
uint first_row;
uint first_feature;
uint end_key;
uint own_row;
uint own_column;

vec4 scores[ROWS];
float tops[ROWS];
float weight_sums[ROWS];
float sums[ROWS * COLUMNS];

#define FOR_EACH(i, count) [[unroll]] for (uint i = 0; i < (count); ++i)
#define SHARE(i, count) [[dont_unroll]] for (uint i = thread_index(); i < (count); i += THREADS)

// These three give zero outside their tensors.
float load_query(uint row, uint feature) {
  if (first_row + row >= p.group_rows || feature >= p.features) return 0.0;
  return AS(Floats, p.queries.matrices.data)[head_offset(p.queries, batch, first_row + row, feature)];
}

float load_key(uint key, uint feature) {
  if (key >= end_key || feature >= p.features) return 0.0;
  return load_float(KEY_STORAGE, p.keys.data, offset_in(p.keys, batch, key, feature));
}

float load_value(uint key, uint feature) {
  if (key >= end_key || first_feature + feature >= p.value_features) return 0.0;
  return load_float(VALUE_STORAGE, p.values.data, offset_in(p.values, batch, key, first_feature + feature));
}

// The position and the feature of element i of a chunk, such that neighbouring threads read neighbours in memory.
uvec2 chunk_place(uint i, bool is_transposed, uint positions, uint features) {
  return is_transposed ? uvec2(i % positions, i / positions) : uvec2(i / features, i % features);
}

void multiply_keys(uint first_key) {
  FOR_EACH(r, ROWS) scores[r] = vec4(0.0);
  for (uint first = 0; first < p.features; first += CHUNK) {
    SHARE(i, TILE_ROWS * CHUNK) staged[i % CHUNK * LINE_STRIDE + i / CHUNK] = load_query(i / CHUNK, first + i % CHUNK);
    SHARE(i, kBlock * CHUNK) {
      uvec2 at = chunk_place(i, KEYS_ARE_TRANSPOSED, kBlock, CHUNK);
      staged[at.y * LINE_STRIDE + TILE_ROWS + at.x] = load_key(first_key + at.x, first + at.y);
    }
    barrier();
    for (uint feature = 0; feature < CHUNK; ++feature) {
      vec4 keys;
      FOR_EACH(j, 4) keys[j] = staged[feature * LINE_STRIDE + TILE_ROWS + own_column + 16 * j];
      FOR_EACH(r, ROWS) scores[r] = fma(vec4(staged[feature * LINE_STRIDE + own_row + r]), keys, scores[r]);
    }
    barrier();
  }
}

// `scores` holds the weights.
void add_values(uint first_key) {
  FOR_EACH(r, ROWS) FOR_EACH(j, 4) weights[(own_row + r) * kWeightStride + own_column + 16 * j] = scores[r][j];
  for (uint first = 0; first < kBlock && first_key + first < end_key; first += CHUNK) {
    SHARE(i, CHUNK * TILE_FEATURES) {
      uvec2 at = chunk_place(i, VALUES_ARE_TRANSPOSED, CHUNK, TILE_FEATURES);
      staged[at.x * VALUE_STRIDE + at.y] = load_value(first_key + first + at.x, at.y);
    }
    barrier();
    for (uint key = 0; key < CHUNK; ++key) {
      float values[COLUMNS];
      FOR_EACH(c, COLUMNS) values[c] = staged[key * VALUE_STRIDE + own_column + 16 * c];
      FOR_EACH(r, ROWS) {
        float weight = weights[(own_row + r) * kWeightStride + first + key];
        FOR_EACH(c, COLUMNS) sums[r * COLUMNS + c] = fma(weight, values[c], sums[r * COLUMNS + c]);
      }
    }
    barrier();
  }
}

#ifdef MATRIX
#include "flash_matrices.glsl"
#endif

float finish_score(float score, uint group_row, uint key) {
  if (key >= end_key || group_row >= p.group_rows) return -INFINITY;
  if (HAS_BIAS) score += AS(Floats, p.bias.matrices.data)[head_offset(p.bias, batch, group_row, key)];
  score *= p.scale;
  if (MASK == MaskKind_None) return score;
  uint word = AS(Words, p.mask.matrices.data)[head_offset(p.mask, batch, group_row, key)];
  float mask = MASK != MaskKind_Booleans && MASK != MaskKind_FillingBooleans ? uintBitsToFloat(word) : word != 0u ? 0.0 : -INFINITY;
  return (MASK == MaskKind_Fills || MASK == MaskKind_FillingBooleans) && mask < 0.0 ? mask : score + mask;
}

// Turns the scores into weights, and rescales the sums so far to the new top score.
void weigh(uint first_key) {
  FOR_EACH(r, ROWS) {
    float top = tops[r];
    FOR_EACH(j, 4) {
      scores[r][j] = finish_score(scores[r][j], first_row + own_row + r, first_key + own_column + 16 * j);
      top = at_least(top, scores[r][j]);
    }
    weights[(own_row + r) * kWeightStride + own_column] = top;
  }
  barrier();
  FOR_EACH(r, ROWS) {
    float top = -INFINITY;
    FOR_EACH(i, 16) top = max(top, weights[(own_row + r) * kWeightStride + i]);
    float decay = exponential(tops[r] - shift_for(top));
    tops[r] = top;
    FOR_EACH(j, 4) scores[r][j] = exponential(scores[r][j] - shift_for(top));
    weight_sums[r] = weight_sums[r] * decay + dot(scores[r], vec4(1.0));
    FOR_EACH(c, COLUMNS) sums[r * COLUMNS + c] *= decay;
  }
  barrier();
}

void attend(uint first_key, bool uses_matrices) {
  FOR_EACH(r, ROWS) {
    tops[r] = -INFINITY;
    weight_sums[r] = 0.0;
    FOR_EACH(c, COLUMNS) sums[r * COLUMNS + c] = 0.0;
  }
  for (; first_key < end_key; first_key += kBlock) {
#ifdef MATRIX
    if (uses_matrices) multiply_keys_as_matrices(first_key); else
#endif
    multiply_keys(first_key);
    weigh(first_key);
#ifdef MATRIX
    if (uses_matrices) add_values_as_matrices(first_key); else
#endif
    add_values(first_key);
  }
}

void main() {
  uint matrix = group_index();
  first_row = take(matrix, p.row_tiles) * TILE_ROWS;
  first_feature = take(matrix, p.value_tiles) * TILE_FEATURES;
  uint part = take(matrix, p.parts);
  batch = batch_position(matrix, p.batch);
  end_key = min((part + 1) * p.part_positions, p.positions);
  own_row = thread_index() / 16 * ROWS;
  own_column = thread_index() % 16;

#ifdef MATRIX
  if (thread_index() == 0) OVERFLOW_MARK = 0.0;
  barrier();
  [[dont_unroll]] for (uint attempt = 0; attempt < 2; ++attempt) {
    attend(part * p.part_positions, attempt == 0);
    if (OVERFLOW_MARK == 0.0) break;
  }
#else
  attend(part * p.part_positions, false);
#endif

  FOR_EACH(r, ROWS) weights[(own_row + r) * kWeightStride + own_column] = weight_sums[r];
  barrier();
  FOR_EACH(r, ROWS) {
    uint group_row = first_row + own_row + r;
    if (group_row >= p.group_rows) continue;
    float weight = 0.0;
    FOR_EACH(i, 16) weight += weights[(own_row + r) * kWeightStride + i];
    uint partial = partial_offset(part, matrix, group_row);
    FOR_EACH(c, COLUMNS) {
      uint feature = first_feature + own_column + 16 * c;
      if (feature >= p.value_features) continue;
      if (IS_SPLIT) {
        AS(Floats, p.partial_sums)[partial + feature] = sums[r * COLUMNS + c];
      } else {
        store_mean(batch, group_row, feature, sums[r * COLUMNS + c], weight);
      }
    }
    if (IS_SPLIT && first_feature + own_column == 0) {
      AS(Floats, p.partial_sums)[partial + p.value_features] = tops[r];
      AS(Floats, p.partial_sums)[partial + p.value_features + 1] = weight;
    }
  }
}
