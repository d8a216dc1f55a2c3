// budget_copies: chooses which constants may have a copy in memory, within the model's budget.
//
// A weight that its kernel reads in stored form may get a prepacked copy. Any other operand has to be widened to 32
// bits: once, if the budget allows, and otherwise on every call, by op(constant) -> op(decode(constant)).
#include "passes/budget_copies.h"

#include <algorithm>
#include <tuple>
#include <vector>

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

kernels::WeightUse use_of(const ir::Function& function, const Op& op, const Constant& weight, Precision precision) {
  const bool is_fp16 = !op.outputs.empty() && function.type(op.outputs[0]).dtype == DType::kFp16;
  kernels::WeightUse use{.is_nhwc_filter = ops::has_trait(op, ops::kChannelsLast),
                         .may_quantize = precision == Precision::kInt8 || (precision == Precision::kAuto && is_fp16)};
  if (!ops::has_trait(op, ops::kMatmul) || op.arg("weight") == kNoValue) return use;
  const ir::Type& result = function.type(op.outputs[0]);
  if (result.is_static()) {
    use.rows = result.shape.count() / std::max<int64_t>(weight.shape[0], 1);
  } else if (!function.info.states.empty()) {
    // A function with a state and flexible shapes mostly takes one token a call.
    use.rows = 1;
  }
  return use;
}

struct WantedCopy {
  const Constant* weight;
  kernels::PrepackedCopy copy;
  size_t order;
};

void allow_copies(std::vector<WantedCopy>& wanted, CopyBudget& budget) {
  // A small matmul gains the most from prepacking, as its weights are used the least for each time they are decoded.
  std::ranges::sort(wanted, {},
                    [](const WantedCopy& one) { return std::tuple(!one.copy.is_urgent, one.copy.bytes, one.order); });
  double total = 0;
  for (const auto& [weight, copy, order] : wanted)
    total += kernels::may_prepack(*weight, copy.layout) ? 0 : static_cast<double>(copy.bytes);
  // In a large model a few more copies would gain little, and they slow its first call.
  constexpr int64_t kKeptInLargeModels = int64_t{64} << 20;
  // Copies of its large weights save the Qwen3-ASR decoder 2% of a call, and add up to 60 ms to its first.
  constexpr int64_t kLargestInLargeModels = int64_t{2} << 20;
  const int64_t kept = total > static_cast<double>(budget.bytes) ? kKeptInLargeModels : 0;
  for (const auto& [weight, copy, order] : wanted) {
    if (kernels::may_prepack(*weight, copy.layout) || (!copy.is_urgent && budget.bytes - copy.bytes < kept)) continue;
    if (kept > 0 && !copy.is_urgent && copy.bytes > kLargestInLargeModels) continue;
    if (spend(budget, copy.bytes)) kernels::allow_prepack(*weight, copy.layout);
  }
}

}  // namespace

void budget_copies(ir::Function& function, std::string_view source, CopyBudget& budget, Precision precision) {
  std::vector<WantedCopy> wanted;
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
            for (const auto& copy : kernels::prepacked_copies(*constant, use_of(function, op, *constant, precision)))
              wanted.push_back({constant, copy, wanted.size()});
          } else if (!may_widen(*constant, budget)) {
            id = graph.add_op(op, "decode", {{"x", {id}}}, graph.type(id));
            changed = true;
          }
        }
      }
      if (changed) graph.replace(op, op.kind, std::move(args));
    });
  });
  allow_copies(wanted, budget);
}

}  // namespace milrun::passes
