// Resizes planes by linear interpolation, at positions that the CPU has worked out in double precision.
#version 460
#define PARAMS ResizeParams
#include "common.glsl"

struct Tap {
  uint index;
  float fraction;
};

layout(buffer_reference, scalar, buffer_reference_align = 4) readonly buffer Taps { Tap at[]; };

// A neighbour whose share is zero is not read: it may be past the end, or not finite.
float along_row(uint first, Tap column) {
  float low = AS(Floats, p.x)[first + column.index];
  if (column.fraction == 0.0) return low;
  return low * (1.0 - column.fraction) + AS(Floats, p.x)[first + column.index + 1] * column.fraction;
}

void main() {
  uint target = global_index();
  if (target >= p.count) return;
  uint plane = target;
  Tap column = AS(Taps, p.taps)[p.rows.value + take(plane, p.columns)];
  Tap row = AS(Taps, p.taps)[take(plane, p.rows)];
  uint first = (plane * p.height + row.index) * p.width;
  float value = along_row(first, column);
  if (row.fraction != 0.0) value = value * (1.0 - row.fraction) + along_row(first + p.width, column) * row.fraction;
  store_result(p.result, target, value);
}
