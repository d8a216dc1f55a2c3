// What every kernel starts with. A kernel defines PARAMS as the type of its parameters, which it then finds in `p`.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_spirv_intrinsics : require
#extension GL_KHR_shader_subgroup_basic : require
#extension GL_KHR_shader_subgroup_shuffle : require

// SignedZeroInfNanPreserve for 32 bits. Without it, a driver may assume that every number is finite.
spirv_execution_mode(capabilities = [4466], 4461, 32);

#ifdef MATRIX
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
// RoundingModeRTE and SignedZeroInfNanPreserve for 16 bits.
spirv_execution_mode(capabilities = [4467], 4462, 16);
spirv_execution_mode(capabilities = [4466], 4461, 16);
#endif

// scripts/compile_shaders.py writes this file. Enum::kValue of the C++ headers is Enum_Value in it.
#include "enums.glsl"
#include "backends/gpu/params.h"

#define SETTING(id) layout(constant_id = id) const

layout(local_size_x_id = Setting_Threads) in;
#define THREADS gl_WorkGroupSize.x
SETTING(Setting_SubgroupSize) uint SUBGROUP = 1;
// Whether results are rounded to fp16, and overflow.
SETTING(Setting_Rounds) bool ROUNDS = false;

layout(binding = 0, scalar) uniform Params { PARAMS p; };
// A long launch is split into several dispatches.
layout(push_constant) uniform Dispatch { uint first_group; };

uint group_index() { return first_group + gl_WorkGroupID.x; }
// Unlike gl_LocalInvocationIndex, it is known to keep a subgroup's threads together.
uint thread_index() { return gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID; }
uint global_index() { return group_index() * THREADS + gl_LocalInvocationIndex; }

layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference, scalar, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(buffer_reference, scalar, buffer_reference_align = 2) buffer Shorts { uint16_t at[]; };
layout(buffer_reference, scalar, buffer_reference_align = 16) readonly buffer Quads { uvec4 at[]; };
#define AS(Type, address) Type(uvec2(address.low, address.high)).at

#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

uint quotient(uint n, Divisor divisor) {
  uint high, low;
  umulExtended(n, divisor.multiplier, high, low);
  return (high + n) >> divisor.shift;
}

// Takes the lowest digit off n.
uint take(inout uint n, Divisor base) {
  uint rest = quotient(n, base);
  uint digit = n - rest * base.value;
  n = rest;
  return digit;
}

uint magnitude_bits(float x) { return floatBitsToUint(x) & 0x7FFFFFFFu; }
bool is_nan(float x) { return magnitude_bits(x) > 0x7F800000u; }
bool is_finite(float x) { return magnitude_bits(x) < 0x7F800000u; }
float with_sign(float size, float x) {
  return uintBitsToFloat(magnitude_bits(size) | (floatBitsToUint(x) & 0x80000000u));
}

// These two round in integers, since a driver may convert to fp16 by truncating.
float round_to_half(float x) {
  uint bits = magnitude_bits(x);
  if (bits >= 0x477FF000u) return bits > 0x7F800000u ? x : with_sign(INFINITY, x);
  if (bits < 0x38800000u) return with_sign(roundEven(x * 16777216.0) * (1.0 / 16777216.0), x);
  return with_sign(uintBitsToFloat((bits + 0xFFFu + (bits >> 13 & 1u)) & ~0x1FFFu), x);
}

uint half_bits(float x) {
  uint bits = magnitude_bits(x);
  uint size = bits > 0x7F800000u    ? 0x7E00u
              : bits >= 0x477FF000u ? 0x7C00u
              : bits < 0x38800000u  ? uint(roundEven(abs(x) * 16777216.0))
                                    : (bits - 0x38000000u + 0xFFFu + (bits >> 13 & 1u)) >> 13;
  return size | (floatBitsToUint(x) >> 16 & 0x8000u);
}

// `storage` is Storage_Words or Storage_Halves.
float load_float(uint storage, Address array, uint i) {
  return storage == Storage_Halves ? unpackHalf2x16(uint(AS(Shorts, array)[i])).x : AS(Floats, array)[i];
}

void store_result(Address array, uint i, float value) { AS(Floats, array)[i] = ROUNDS ? round_to_half(value) : value; }

ivec3 batch_position(uint index, Divisor sizes[kBatchAxes]) {
  uint first = take(index, sizes[0]);
  uint second = take(index, sizes[1]);
  return ivec3(first, second, index);
}

int offset_in(Matrices matrices, ivec3 batch, uint row, uint column) {
  return batch.x * matrices.batch_strides[0] + batch.y * matrices.batch_strides[1] +
         batch.z * matrices.batch_strides[2] + int(row) * matrices.row_stride + int(column) * matrices.column_stride;
}
