#include "passes/budget_copies.h"

#include <algorithm>
#include <map>

#include "kernels/conv/winograd.h"
#include "kernels/decode.h"
#include "kernels/matmul.h"
#include "kernels/matmul/interleaved.h"
#include "kernels/matmul/methods.h"
#include "ops/registry.h"
#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// Axes, shapes and the like must be known before a call, whatever the budget.
constexpr int64_t kAlwaysWidened = 4096;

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

int64_t packed_bytes(const Graph& graph, const Op& op, const Constant& weight) {
  const Shape& shape = weight.shape;
  bool may_transform =
      op.kind.ends_with("conv") && shape.rank() >= 4 && shape.slice(shape.rank() - 2, shape.rank()) == Shape{3, 3};
  if (may_transform && graph.type(op.outputs[0]).is_static()) {
    const Shape& result = graph.type(op.outputs[0]).shape;
    may_transform = result.count(2, result.rank()) >= kernels::kLeastWinogradOutputs;
  }
  return checked_mul(shape.count(), may_transform ? kernels::kWinogradBytes : int64_t{sizeof(Word)});
}

/// A function with a state and flexible shapes mostly takes one token a call.
bool has_few_rows(const ir::Function& function, const Op& op, const Constant& weight) {
  const ir::Type& result = function.type(op.outputs[0]);
  if (!is_one_of(op, {"conv", "fused_conv", "fused_linear", "linear"})) return false;
  if (!result.is_static()) return !function.info.states.empty();
  return result.shape.count() / kernels::kMaxThinLines <= weight.shape[0];
}

void interleave_if_it_pays(const ir::Function& function, const Op& op, const Constant& weight, CopyBudget& budget) {
  const int64_t bytes = kernels::interleaved_bytes(weight);
  if (bytes > 0 && has_few_rows(function, op, weight) && !kernels::may_interleave(weight) && spend(budget, bytes))
    kernels::allow_interleaving(weight);
}

}  // namespace

void budget_copies(ir::Function& function, std::string_view source, CopyBudget& budget, bool may_round) {
  std::multimap<int64_t, const Constant*> weights_by_size;
  Graph::edit_blocks(function, source, [&](Graph& graph) {
    graph.for_each_op([&](const Op& op) {
      std::vector<ir::Arg> args = op.args;
      bool changed = false;
      for (ir::Arg& arg : args) {
        const unsigned flags = std::ranges::find(ops::find_op(op.kind)->params, arg.name, [](const ops::Param& param) {
                                 return param.key.text;
                               })->flags;
        for (ValueId& id : arg.values) {
          const Constant* constant = graph.constant(id);
          if (constant == nullptr || (flags & ops::kShapeOnly) != 0) continue;
          if ((flags & ops::kStored) != 0) {
            if (!op.kind.starts_with("gather")) weights_by_size.emplace(packed_bytes(graph, op, *constant), constant);
            if (may_round) interleave_if_it_pays(function, op, *constant, budget);
          } else if (!may_widen(*constant, budget)) {
            id = graph.add_op(op, "decode", {{"x", {id}}}, graph.type(id));
            changed = true;
          }
        }
      }
      if (changed) graph.replace(op, op.kind, std::move(args));
    });
  });
  // A small product gains the most from packing, as its weights are used the least for each time they are decoded.
  for (const auto& [bytes, weight] : weights_by_size) {
    if (!kernels::may_pack(*weight) && spend(budget, bytes)) kernels::allow_packing(*weight);
  }
}

}  // namespace milrun::passes
