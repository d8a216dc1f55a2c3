// The rounding that round_decisions puts before a decision.
#include "ops/elementwise.h"

namespace milrun::ops {

Family round_to_fp16_ops() {
  static constexpr OpDef kDefs[] = {
      elementwise<one_instruction<Opcode::kRoundToFp16>>("round_to_fp16", kFloatX, kNoTraits, kInternalOp)};
  return kDefs;
}

}  // namespace milrun::ops
