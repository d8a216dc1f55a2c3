// budget_copies: chooses which constants may have a copy in memory, within the model's budget.
//
// A weight that its kernel reads in stored form may get a prepacked copy. Any other operand has to be widened to 32
// bits: once, if the budget allows, and otherwise on every call, by op(constant) -> op(decode(constant)).
#include "passes/budget_copies.h"

#include <algorithm>
#include <map>

#include "ir/older_opset.h"
#include "kernels/decode.h"
#include "kernels/prepack.h"
#include "ops/registry.h"
#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// A constant of up to this many elements may be an axis or a shape, which must be readable whatever the budget.
constexpr int64_t kAlwaysWidened = 4096;

/// Marks a constant whose widened copy is paid for, so that functions which share it pay once.
struct MayWiden {};

bool spend(CopyBudget& budget, int64_t bytes) {
  if (budget.bytes.fetch_sub(bytes) >= bytes) return true;
  budget.bytes += bytes;
  return false;
}

bool may_widen(const Constant& constant, CopyBudget& budget) {
  const int64_t count = constant.shape.count();
  if (count <= kAlwaysWidened || constant.dtype == DType::kString || kernels::is_stored_as_words(constant)) return true;
  if (constant.derived.find<MayWiden>() != nullptr) return true;
  if (!spend(budget, checked_mul(count, sizeof(Word)))) return false;
  constant.derived.get<MayWiden>([] { return MayWiden{}; });
  return true;
}

kernels::WeightUse use_of(const ir::Function& function, const Op& op, const Constant& weight, bool may_quantize) {
  kernels::WeightUse use{.may_quantize = may_quantize};
  if (!is_one_of(op, {"conv", "fused_conv", "fused_linear", "linear"})) return use;
  const ir::Type& result = function.type(op.outputs[0]);
  if (ops::has_trait(op, ops::kConvolution))
    use.conv_outputs = result.is_static() ? result.shape.count(2, result.shape.rank()) : kUnknownDim;
  if (result.is_static()) {
    use.rows = result.shape.count() / std::max<int64_t>(weight.shape[0], 1);
  } else if (!function.info.states.empty()) {
    // A function with a state and flexible shapes mostly takes one token a call.
    use.rows = 1;
  }
  return use;
}

void prepack_if_it_fits(const Constant& weight, const kernels::PrepackedCopy& copy, CopyBudget& budget) {
  if (!kernels::may_prepack(weight, copy.layout) && spend(budget, copy.bytes))
    kernels::allow_prepack(weight, copy.layout);
}

}  // namespace

void budget_copies(ir::Function& function, std::string_view source, CopyBudget& budget, bool may_quantize) {
  std::multimap<int64_t, const Constant*> weights_by_size;
  Graph::edit_blocks(function, source, [&](Graph& graph) {
    graph.for_each_op([&](const Op& op) {
      std::vector<ir::Arg> args = op.args;
      bool changed = false;
      for (ir::Arg& arg : args) {
        if (arg.name == ir::kOlderOpsetMark) continue;
        const ops::Param& param = *ops::find_op(op.kind)->find_param(arg.name);
        for (ValueId& id : arg.values) {
          const Constant* constant = graph.constant(id);
          if (constant == nullptr || param.has(ops::kShapeOnly)) continue;
          if (param.has(ops::kStored)) {
            if (ops::has_trait(op, ops::kGather)) continue;
            for (const auto& copy :
                 kernels::prepacked_copies(*constant, use_of(function, op, *constant, may_quantize))) {
              // The int4 copies come first, as they are small and every token reads them.
              if (copy.layout == kernels::Prepack::kInt4Gemv) {
                prepack_if_it_fits(*constant, copy, budget);
              } else {
                weights_by_size.emplace(copy.bytes, constant);
              }
            }
          } else if (!may_widen(*constant, budget)) {
            id = graph.add_op(op, "decode", {{"x", {id}}}, graph.type(id));
            changed = true;
          }
        }
      }
      if (changed) graph.replace(op, op.kind, std::move(args));
    });
  });
  // A small matmul gains the most from prepacking, as its weights are used the least for each time they are decoded.
  for (const auto& [bytes, weight] : weights_by_size) {
    prepack_if_it_fits(*weight, {kernels::Prepack::kGemm, bytes}, budget);
  }
}

}  // namespace milrun::passes
