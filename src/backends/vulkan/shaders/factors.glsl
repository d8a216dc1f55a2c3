// Reads the two factors of a matmul, eight neighbours along the depth at a time. What lies outside them is zero.
#define STORED p.weights
#include "stored.glsl"

SETTING(Setting_ReadingA) uint READING_A = 0;
SETTING(Setting_ReadingB) uint READING_B = 0;
// The spatial axes of a convolution.
SETTING(Setting_Rank) uint RANK = 0;

// Element k of a convolution's window is tap k % taps of channel k / taps, as in the filters.
float load_window(ivec3 batch, uint position, uint k) {
  int offset = 0;
  int stride = 1;
  bool is_inside = true;
  [[unroll]] for (uint axis = 0; axis < RANK; ++axis) {
    uint place = axis + 1 == RANK ? position : take(position, p.windows[axis].outputs);
    uint tap = take(k, p.windows[axis].taps);
    int at = int(place * p.windows[axis].stride.value) + int(tap) * p.windows[axis].dilation - p.windows[axis].before;
    is_inside = is_inside && uint(at) < uint(p.windows[axis].size);
    offset += at * stride;
    stride *= p.windows[axis].size;
  }
  return is_inside ? AS(Floats, p.a.data)[offset_in(p.a, batch, 0, k) + offset] : 0.0;
}

float load_one_a(ivec3 batch, uint row, uint k) {
  if (k >= p.depth) return 0.0;
  if (READING_A == Reading_Windows) return load_window(batch, row, k);
  return AS(Floats, p.a.data)[offset_in(p.a, batch, row, k)];
}

float load_one_b(ivec3 batch, uint column, uint k) { return k < p.depth ? decode(offset_in(p.b, batch, column, k)) : 0.0; }

#define ONE_BY_ONE(load, line) \
  float values[8]; \
  [[unroll]] for (uint j = 0; j < 8; ++j) values[j] = load(batch, line, k + j); \
  return Octet(vec4(values[0], values[1], values[2], values[3]), vec4(values[4], values[5], values[6], values[7]))

Octet load_a(ivec3 batch, uint row, uint k) {
  if (row >= p.layer.rows || k >= p.depth) return kZeros;
  if (READING_A == Reading_Vectors) return load_octet(p.a.data, offset_in(p.a, batch, row, k));
  ONE_BY_ONE(load_one_a, row);
}

Octet load_b(ivec3 batch, uint column, uint k) {
  if (column >= p.layer.columns || k >= p.depth) return kZeros;
  if (READING_B == Reading_Vectors) return decode_octet(offset_in(p.b, batch, column, k));
  ONE_BY_ONE(load_one_b, column);
}
