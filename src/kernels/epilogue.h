// The element-wise work that follows a matmul or a convolution, done on each tile while it is in the cache.
#pragma once

#include <span>

#include "kernels/matmul.h"

namespace milrun::kernels {

/// What a stage makes of y, with its numbers a to d, or with its operand.
enum class StageKind : std::int32_t {
  kScale,         ///< y * a
  kShift,         ///< y + a
  kClamp,         ///< min(max(y, a), b)
  kLeakyRelu,     ///< y < 0 ? y * a : y
  kHardSwish,     ///< (y < c ? 0 : y) * clamp(y * a + b, 0, 1)
  kFakeQuantize,  ///< clamp(round(y / a), b, b + 255) * d, and c * d for NaN
  kSigmoid,
  kSilu,
  kGelu,
  kGeluTanh,

  // These have an operand.
  kAdd,  ///< y + operand * a
  kMul,
  kPrelu,
};

constexpr bool has_operand(StageKind kind) { return kind >= StageKind::kAdd; }

struct Stage {
  StageKind kind;
  float a = 0;
  float b = 0;
  float c = 0;
  float d = 0;
};

inline constexpr size_t kMaxStages = 8;

/// For row i and column j of the result, data[i * row_stride + j], or data[i * row_stride] if it does not vary by
/// column.
struct StageOperand {
  const float* data = nullptr;
  int64_t row_stride = 0;
  bool varies_by_column = true;
};

struct Epilogue {
  std::span<const Stage> stages;
  std::span<const StageOperand> operands;  ///< For the stages that have one, in order.
};

void apply_epilogue(Arithmetic arithmetic, const Epilogue& epilogue, const Tile& tile, float* out, int64_t stride);

}  // namespace milrun::kernels
