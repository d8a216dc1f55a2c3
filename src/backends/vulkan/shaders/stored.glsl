// Decodes a weight from its stored form, which the kernel names as STORED. See `Stored` in gpu/params.h.

// Of the data. With Storage_None they are all zero, and only outliers are left.
SETTING(Setting_Storage) uint STORAGE = 0;
SETTING(Setting_Bits) uint BITS = 0;
// These three give the storage of an array, or Storage_None if the form lacks it.
SETTING(Setting_Table) uint TABLE = 0;
SETTING(Setting_Scales) uint SCALES = 0;
SETTING(Setting_Outliers) uint OUTLIERS = 0;
// The digits of a block's number.
SETTING(Setting_TableTerms) uint TABLE_TERMS = 0;
SETTING(Setting_ScaleTerms) uint SCALE_TERMS = 0;
SETTING(Setting_HasVectors) bool HAS_VECTORS = false;
SETTING(Setting_HasOffsets) bool HAS_OFFSETS = false;
// Whether the decoded elements are rounded to fp16.
SETTING(Setting_RoundsWeights) bool ROUNDS_WEIGHTS = false;

struct Octet {
  vec4 low;
  vec4 high;
};

const Octet kZeros = Octet(vec4(0.0), vec4(0.0));

uint block_of(uint i, Blocks blocks, uint terms) {
  uint block = 0u;
  [[unroll]] for (uint t = 0; t < 2; ++t) {
    if (t < terms) {
      uint rest = quotient(i, blocks.spans[t]);
      block = block * blocks.counts[t].value + take(rest, blocks.counts[t]);
    }
  }
  return block;
}

// The 32 bits from element i on. Every array is padded, so the word after its last can be read.
uint bits_from(uint i) {
  uint bit = (i & 31u) * BITS;
  uint word = (i >> 5) * BITS + (bit >> 5);
  uint bits = AS(Words, STORED.data)[word] >> (bit & 31u);
  if (BITS == 3 || BITS == 6) bits |= AS(Words, STORED.data)[word + 1] << 1 << (31u - (bit & 31u));
  return bits;
}

uvec4 four_fields(uint bits) { return uvec4(bits) >> uvec4(0, BITS, 2 * BITS, 3 * BITS) & ((1u << BITS) - 1u); }

vec4 as_levels(uvec4 fields) {
  return STORAGE == Storage_Signed ? vec4(ivec4(fields << (32 - BITS)) >> (32 - BITS)) : vec4(fields);
}

// The position of element i among the outliers.
uint outlier_rank(uint i) {
  uvec4 mask = AS(Quads, STORED.outlier_mask)[i >> 7];
  uint word = i >> 5 & 3u;
  uvec4 earlier = mix(uvec4(0u), uvec4(~0u), lessThan(uvec4(0, 1, 2, 3), uvec4(word)));
  earlier = mix(earlier, uvec4((1u << (i & 31u)) - 1u), equal(uvec4(0, 1, 2, 3), uvec4(word)));
  ivec4 counts = bitCount(mask & earlier);
  return AS(Words, STORED.outlier_ranks)[i >> 7] + counts.x + counts.y + counts.z + counts.w;
}

float decode(uint i) {
  float value = 0.0;
  if (STORAGE == Storage_Words || STORAGE == Storage_Halves) {
    value = load_float(STORAGE, STORED.data, i);
  } else if (TABLE != Storage_None) {
    uint index = i;
    uint component = 0u;
    if (HAS_VECTORS) {
      uint inner = take(index, STORED.vector_stride);
      component = take(index, STORED.vector_length);
      index = index * STORED.vector_stride.value + inner;
    }
    uint entry = (block_of(i, STORED.table_blocks, TABLE_TERMS) << BITS) + four_fields(bits_from(index)).x;
    value = load_float(TABLE, STORED.table, HAS_VECTORS ? entry * STORED.vector_length.value + component : entry);
  } else if (STORAGE != Storage_None) {
    value = as_levels(four_fields(bits_from(i))).x;
  }
  if (SCALES != Storage_None) {
    uint block = block_of(i, STORED.scale_blocks, SCALE_TERMS);
    if (HAS_OFFSETS) value -= load_float(SCALES, STORED.offsets, block);
    value *= load_float(SCALES, STORED.scales, block);
  }
  if (OUTLIERS != Storage_None) {
    if ((AS(Words, STORED.outlier_mask)[i >> 5] >> (i & 31u) & 1u) != 0u)
      value += load_float(OUTLIERS, STORED.outliers, outlier_rank(i));
  }
  return ROUNDS_WEIGHTS ? round_to_half(value) : value;
}

vec4 look_up(uint first, uvec4 indices) {
  vec4 entries;
  if (BITS <= 2 && TABLE == Storage_Halves) {
    // The whole table is two words.
    vec2 low = unpackHalf2x16(AS(Words, STORED.table)[first / 2]);
    vec2 high = BITS == 2 ? unpackHalf2x16(AS(Words, STORED.table)[first / 2 + 1]) : low;
    bvec4 is_odd = notEqual(indices & 1u, uvec4(0u));
    entries = mix(mix(low.xxxx, low.yyyy, is_odd), mix(high.xxxx, high.yyyy, is_odd), greaterThan(indices, uvec4(1u)));
  } else {
    [[unroll]] for (uint j = 0; j < 4; ++j) entries[j] = load_float(TABLE, STORED.table, first + indices[j]);
  }
  return entries;
}

Octet load_octet(Address floats, uint i) {
  return Octet(uintBitsToFloat(AS(Quads, floats)[i / 4]), uintBitsToFloat(AS(Quads, floats)[i / 4 + 1]));
}

// Eight elements from a multiple of eight, which share their blocks.
Octet decode_octet(uint i) {
  Octet octet = kZeros;
  if (STORAGE == Storage_Words) {
    octet = load_octet(STORED.data, i);
  } else if (STORAGE == Storage_Halves) {
    uvec4 pairs = AS(Quads, STORED.data)[i / 8];
    octet = Octet(vec4(unpackHalf2x16(pairs.x), unpackHalf2x16(pairs.y)),
                  vec4(unpackHalf2x16(pairs.z), unpackHalf2x16(pairs.w)));
  } else if (STORAGE != Storage_None) {
    uint bits = bits_from(i);
    uvec4 low = four_fields(bits);
    uvec4 high = four_fields(BITS <= 4 ? bits >> (4 * BITS & 31u) : bits_from(i + 4));
    if (TABLE != Storage_None) {
      uint first = block_of(i, STORED.table_blocks, TABLE_TERMS) << BITS;
      octet = Octet(look_up(first, low), look_up(first, high));
    } else {
      octet = Octet(as_levels(low), as_levels(high));
    }
  }
  if (SCALES != Storage_None) {
    uint block = block_of(i, STORED.scale_blocks, SCALE_TERMS);
    float offset = HAS_OFFSETS ? load_float(SCALES, STORED.offsets, block) : 0.0;
    float scale = load_float(SCALES, STORED.scales, block);
    octet = Octet((octet.low - offset) * scale, (octet.high - offset) * scale);
  }
  if (OUTLIERS != Storage_None) {
    uint present = AS(Words, STORED.outlier_mask)[i >> 5] >> (i & 31u) & 255u;
    if (present != 0u) {
      uint rank = outlier_rank(i);
      [[unroll]] for (uint j = 0; j < 4; ++j) {
        if ((present >> j & 1u) != 0u) octet.low[j] += load_float(OUTLIERS, STORED.outliers, rank++);
      }
      [[unroll]] for (uint j = 0; j < 4; ++j) {
        if ((present >> (j + 4) & 1u) != 0u) octet.high[j] += load_float(OUTLIERS, STORED.outliers, rank++);
      }
    }
  }
  if (ROUNDS_WEIGHTS) {
    [[unroll]] for (uint j = 0; j < 4; ++j) {
      octet.low[j] = round_to_half(octet.low[j]);
      octet.high[j] = round_to_half(octet.high[j]);
    }
  }
  return octet;
}
