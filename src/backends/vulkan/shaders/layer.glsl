// The end of a matmul or a convolution: its bias, the stages of kernels/epilogue.h, and the store.
#include "math.glsl"

SETTING(Setting_HasBias) bool HAS_BIAS = false;
// Four bits for each stage, from the lowest: 1 more than its kind, or 0 if there is none.
SETTING(Setting_Stages) uint STAGES = 0;

float apply_stage(uint kind, StageNumbers n, float y, float operand) {
  switch (kind) {
    case StageKind_Scale: return y * n.a;
    case StageKind_Shift: return y + n.a;
    case StageKind_Clamp: return at_most(at_least(y, n.a), n.b);
    case StageKind_LeakyRelu: return y < 0.0 ? y * n.a : y;
    case StageKind_HardSwish: return (y < n.c ? 0.0 : y) * at_most(at_least(y * n.a + n.b, 0.0), 1.0);
    case StageKind_FakeQuantize: {
      float level = divide(y, n.a);
      return roundEven(clamp(is_nan(level) ? n.c : level, n.b, n.b + 255.0)) * n.d;
    }
    case StageKind_Sigmoid: return sigmoid(y);
    case StageKind_Silu: return y * sigmoid(y);
    case StageKind_Gelu: return gelu(y);
    case StageKind_GeluTanh: return gelu_tanh(y);
    case StageKind_Add: return y + operand * n.a;
    case StageKind_Mul: return y * operand;
    default: return y < 0.0 ? y * operand : y;
  }
}

#define ELEMENT(matrices) AS(Floats, matrices.data)[offset_in(matrices, batch, row, column)]

void finish(ivec3 batch, uint row, uint column, float y) {
  if (HAS_BIAS) y += ELEMENT(p.layer.bias);
  [[unroll]] for (uint i = 0; i < kMaxEpilogue; ++i) {
    uint stage = STAGES >> 4 * i & 15u;
    if (stage == 0u) break;
    float operand = 0.0;
    if (stage > StageKind_Add) operand = ELEMENT(p.layer.operands[i]);
    y = apply_stage(stage - 1, p.layer.stages[i], y, operand);
  }
  store_result(p.layer.result.data, offset_in(p.layer.result, batch, row, column), y);
}
