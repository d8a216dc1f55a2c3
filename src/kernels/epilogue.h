// The element-wise work that usually follows a matmul, done on each tile while it is in the cache.
#pragma once

#include "kernels/matmul.h"

namespace milrun::kernels {

enum class Activation : std::uint8_t { kNone, kRelu, kSilu, kGelu, kGeluTanh };

/// y = activation(y * factor + addend) * gate
struct Epilogue {
  float factor = 1;
  Activation activation = Activation::kNone;
  /// Laid out as the result is. Either may be null.
  const float* addend = nullptr;
  const float* gate = nullptr;
};

void apply_epilogue(Arithmetic arithmetic, const Epilogue& epilogue, const Tile& tile, float* out, int64_t stride);

}  // namespace milrun::kernels
