// The ops that have blocks. Only their parameters are here: the verifier checks them, and the runtime runs them.
#include "ops/op.h"

namespace milrun::ops {
namespace {

constexpr Properties kControlFlowProperties = {
    .traits = kControlFlow, .flops = no_flops, .regions = needs_everything, .bound = unbounded};

// cond(pred) { if true } { if false }
struct Cond {
  static constexpr std::string_view name = "cond";
  static constexpr Param params[] = {{"pred", kBool}};
  static constexpr Properties properties = kControlFlowProperties;
};

// while_loop(loop_vars) (variables) { condition } (variables) { body }
struct WhileLoop {
  static constexpr std::string_view name = "while_loop";
  static constexpr Param params[] = {{"loop_vars", kTensor | kList | kVariadic}};
  static constexpr Properties properties = kControlFlowProperties;
};

}  // namespace

Family control_flow_ops() { return family<Cond, WhileLoop>(); }

}  // namespace milrun::ops
