// hoist_casts: moves a cast out of a loop if its operand comes from outside the loop. coremltools casts a recurrent
// layer's whole input in every iteration, which in fp16 mode would take time quadratic in the input's length.
#include "passes/hoist_casts.h"

#include <unordered_set>

namespace milrun::passes {
namespace {

/// Appends the casts that are loop-invariant to `outer`.
void take_casts(ir::Block& body, std::vector<ir::Op>& outer) {
  std::unordered_set<ir::ValueId> varying(body.params.begin(), body.params.end());
  std::vector<ir::Op> kept;
  for (ir::Op& op : body.ops) {
    const bool stays = op.kind != "cast" || varying.contains(op.arg("x")) || varying.contains(op.arg("dtype"));
    if (stays) varying.insert(op.outputs.begin(), op.outputs.end());
    (stays ? kept : outer).push_back(std::move(op));
  }
  body.ops = std::move(kept);
}

void hoist_in(ir::Block& block) {
  std::vector<ir::Op> ops;
  for (ir::Op& op : block.ops) {
    for (ir::Block& nested : op.blocks) hoist_in(nested);
    if (op.kind == "while_loop") take_casts(op.blocks[1], ops);
    ops.push_back(std::move(op));
  }
  block.ops = std::move(ops);
}

}  // namespace

void hoist_casts(ir::Function& function) { hoist_in(function.body); }

}  // namespace milrun::passes
