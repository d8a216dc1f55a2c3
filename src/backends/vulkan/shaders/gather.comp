// gather, gather_nd and gather_along_axis, from a tensor in any stored form. Without indices, it decodes a whole weight.
#version 460
#define PARAMS GatherParams
#define STORED p.x
#include "common.glsl"
#include "stored.glsl"

SETTING(Setting_Mode) uint KIND = 0;

layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Report { Fault at; };

// An address has no bounds, so an index that is out of range is reported, and read as 0.
uint checked(int index, int size) {
  int position = p.wraps != 0u && index < 0 ? index + size : index;
  if (position >= 0 && position < size) return uint(position);
  if (atomicExchange(AS(Report, p.fault).is_set, 1u) == 0u) {
    AS(Report, p.fault).step = p.step;
    AS(Report, p.fault).index = index;
    AS(Report, p.fault).size = size;
  }
  return 0u;
}

void main() {
  uint target = global_index();
  if (target >= p.count) return;
  uint source = target;
  if (KIND != GatherKind_Everything) {
    uint block = target;
    uint column = take(block, p.slice_size);
    uint pick = take(block, p.picks);
    uint first = KIND == GatherKind_Elements ? target : quotient(block, p.sharing_blocks) * p.picks.value + pick;
    for (uint i = 0; i < p.coordinates; ++i)
      block = block * p.sizes[i] + checked(int(AS(Words, p.indices)[first * p.coordinates + i]), p.sizes[i]);
    source = block * p.slice_size.value + column;
  }
  if (STORAGE == Storage_Words && SCALES == Storage_None && OUTLIERS == Storage_None && !ROUNDS) {
    // They may be integers, whose bits a GPU could flush as subnormal floats.
    AS(Words, p.result)[target] = AS(Words, p.x.data)[source];
  } else {
    store_result(p.result, target, decode(source));
  }
}
