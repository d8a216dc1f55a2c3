// The inner loops of the fused element-wise kernel: one for each opcode, over one tile of elements.
#pragma once

#include "core/tensor_ref.h"
#include "kernels/context.h"
#include "kernels/elementwise.h"

namespace milrun::kernels {

/// The lanes of the widest vector.
inline constexpr int64_t kMinColumns = 16;

/// Element (i, j) is at data[i * row_stride + (j & column_mask)]. If the mask is 0, each row has one value, which is
/// stored kMinColumns times over.
struct TileOperand {
  const Word* data;
  int64_t row_stride;
  int64_t column_mask;
};

/// Fills a dense tile that overlaps no operand, and has at least kMinColumns columns.
using OpcodeLoop = void (*)(const TileOperand& a, const TileOperand& b, const TileOperand& c, int64_t rows,
                            int64_t columns, Word* out);

/// The loops for this CPU, by opcode.
const OpcodeLoop* opcode_loops(Arithmetic arithmetic);

}  // namespace milrun::kernels
