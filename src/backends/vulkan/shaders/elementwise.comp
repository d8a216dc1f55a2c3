// Runs a program of kernels/elementwise.h on tensors with any strides. Copies, fills and writes to states are programs
// of one instruction. The program is a list of settings, so the driver's compiler turns this interpreter into straight
// code.
#version 460
#define PARAMS ElementwiseParams
#include "common.glsl"
#include "math.glsl"

SETTING(Setting_Rank) uint RANK = 0;
// Bit i is set if input i is stored as fp16, and bit kMaxOperands if the result is.
SETTING(Setting_Halves) uint HALVES = 0;
// One bit for each opcode of the program. The others are dropped before the loop is unrolled, which compiles sooner.
SETTING(Setting_LowOpcodes) uint LOW_OPCODES = 0;
SETTING(Setting_HighOpcodes) uint HIGH_OPCODES = 0;
SETTING(Setting_InstructionCount) uint COUNT = 1;

// An instruction has a byte for its opcode and for each operand. The operand of Input and Constant is a position in `p`.
#define DECLARE(a, b) SETTING(Setting_Instruction + 8 * a + b) uint INSTRUCTION_##a##_##b = 0;
#define NAME(a, b) INSTRUCTION_##a##_##b,
#define EIGHT(F, a) F(a, 0) F(a, 1) F(a, 2) F(a, 3) F(a, 4) F(a, 5) F(a, 6) F(a, 7)
#define ALL(F) EIGHT(F, 0) EIGHT(F, 1) EIGHT(F, 2) EIGHT(F, 3) EIGHT(F, 4) EIGHT(F, 5) EIGHT(F, 6) EIGHT(F, 7)
ALL(DECLARE)

// A GPU may take a subnormal number for zero. The default epsilon of `log` is one, so it must outlast an added zero.
float add(float x, float y) {
  precise float sum = x + y;
  return magnitude_bits(x) == 0u && magnitude_bits(y) != 0u ? y : sum;
}

int to_int(float x) { return is_nan(x) ? 0 : x >= 2147483648.0 ? 0x7FFFFFFF : int(max(x, -2147483648.0)); }

uint integer_power(int base, int exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0u;
  uint result = 1u;
  for (uint factor = uint(base), bits = uint(exponent); bits != 0u; bits >>= 1, factor *= factor) {
    if ((bits & 1u) != 0u) result *= factor;
  }
  return result;
}

// Signed division is undefined for some operands, so these two divide magnitudes.
int truncated_quotient(int a, int b) {
  if (b == 0) return 0;
  uint size = uint(abs(a)) / uint(abs(b));
  return int((a < 0) != (b < 0) ? -size : size);
}

int floored_quotient(int a, int b) {
  int result = truncated_quotient(a, b);
  return b != 0 && result * b != a && (a < 0) != (b < 0) ? result - 1 : result;
}

#define IS(name) \
  (((Opcode_##name < 32 ? LOW_OPCODES : HIGH_OPCODES) >> (Opcode_##name & 31) & 1u) != 0u) if (opcode == Opcode_##name)
#define WORD(name, value) if IS(name) return uint(value)
#define FLOAT(name, value) if IS(name) return floatBitsToUint(value)

uint apply(uint opcode, uint a, uint b, uint c) {
  float x = uintBitsToFloat(a);
  float y = uintBitsToFloat(b);
  float z = uintBitsToFloat(c);
  FLOAT(ToFloat, float(int(a)));
  WORD(ToInt, to_int(x));
  FLOAT(Sign, abs(x) > 0.0 ? with_sign(1.0, x) : x);
  FLOAT(Floor, floor(x));
  FLOAT(Ceil, ceil(x));
  FLOAT(Round, roundEven(x));
  FLOAT(RoundToFp16, abs(x) < 65520.0 ? round_to_half(x) : x);
  FLOAT(Sqrt, square_root(x));
  FLOAT(Exp, exponential(x));
  FLOAT(Exp2, power_of_two(x));
  FLOAT(Log, logarithm(x));
  FLOAT(Sin, shifted_sine(x, 0u));
  FLOAT(Cos, shifted_sine(x, 1u));
  FLOAT(Atan, arc_tangent(x));
  FLOAT(Tanh, hyperbolic_tangent(x));
  FLOAT(Erf, error_function(x));
  FLOAT(Softplus, softplus(x));
  FLOAT(Sigmoid, sigmoid(x));
  FLOAT(Silu, x * sigmoid(x));
  FLOAT(Gelu, gelu(x));
  FLOAT(GeluTanh, gelu_tanh(x));
  FLOAT(Sinh, hyperbolic_sine(x));
  FLOAT(Cosh, hyperbolic_cosine(x));
  FLOAT(Atanh, inverse_hyperbolic_tangent(x));
  FLOAT(Add, add(x, y));
  FLOAT(Sub, add(x, -y));
  FLOAT(Mul, x * y);
  FLOAT(Div, divide(x, y));
  FLOAT(Min, minimum(x, y));
  FLOAT(Max, maximum(x, y));
  WORD(Less, x < y);
  WORD(LessEqual, x <= y);
  WORD(Equal, x == y);
  FLOAT(LeakyRelu, x < 0.0 ? x * y : x);
  FLOAT(Elu, x < 0.0 ? expm1_nonpositive(x) * y : x);
  WORD(And, a & b);
  WORD(Or, a | b);
  WORD(Xor, a ^ b);
  WORD(AddInt, a + b);
  WORD(SubInt, a - b);
  WORD(MulInt, a * b);
  WORD(MinInt, min(int(a), int(b)));
  WORD(MaxInt, max(int(a), int(b)));
  WORD(LessInt, int(a) < int(b));
  WORD(EqualInt, a == b);
  FLOAT(Pow, power(x, y));
  FLOAT(Mod, modulo(x, y));
  WORD(PowInt, integer_power(int(a), int(b)));
  WORD(ModInt, b == 0u ? 0 : int(a) - floored_quotient(int(a), int(b)) * int(b));
  WORD(DivInt, truncated_quotient(int(a), int(b)));
  WORD(FloorDivInt, floored_quotient(int(a), int(b)));
  FLOAT(MulAdd, fma(x, y, z));
  FLOAT(Clamp, at_most(at_least(x, y), z));
  WORD(Select, a != 0u ? b : c);
  return a;
}

int position[kMaxAxes];

#define FIND_OFFSET(tensor) \
  int offset = tensor.first; \
  [[unroll]] for (uint axis = 0; axis < RANK; ++axis) offset += position[axis] * tensor.strides[axis]

uint load_input(uint i) {
  FIND_OFFSET(p.inputs[i]);
  if ((HALVES >> i & 1u) != 0u) return floatBitsToUint(load_float(Storage_Halves, p.inputs[i].data, offset));
  return AS(Words, p.inputs[i].data)[offset];
}

void store(uint word) {
  FIND_OFFSET(p.result);
  if ((HALVES >> kMaxOperands & 1u) != 0u) {
    AS(Shorts, p.result.data)[offset] = uint16_t(half_bits(uintBitsToFloat(word)));
  } else {
    AS(Words, p.result.data)[offset] = ROUNDS ? floatBitsToUint(round_to_half(uintBitsToFloat(word))) : word;
  }
}

void main() {
  uint index = global_index();
  if (index >= p.count) return;
  [[unroll]] for (uint axis = 0; axis < RANK; ++axis)
    position[axis] = int(axis + 1 == RANK ? index : take(index, p.sizes[axis]));
  uint program[65] = uint[](ALL(NAME) 0u);
  uint values[COUNT];
  values[0] = 0u;
  [[unroll]] for (uint i = 0; i < COUNT; ++i) {
    uint opcode = program[i] & 255u;
    uvec3 operands = uvec3(program[i]) >> uvec3(8, 16, 24) & 255u;
    if (opcode == Opcode_Input) {
      values[i] = load_input(operands.x);
    } else if (opcode == Opcode_Constant) {
      values[i] = p.constants[operands.x];
    } else {
      values[i] = apply(opcode, values[operands.x], values[operands.y], values[operands.z]);
    }
  }
  store(values[COUNT - 1]);
}
