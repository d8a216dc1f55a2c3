// Undoes habits of coremltools that would make a program wrong or very slow if it ran as written.
#include <algorithm>
#include <unordered_set>

#include "ops/registry.h"
#include "passes/function_passes.h"
#include "passes/patterns.h"

namespace milrun::passes {

// keep_flexible_axes: squeeze(x, axes) -> squeeze(x, those axes that are declared as 1). coremltools assumes that
// `squeeze` leaves an axis of unknown size alone, and builds the rest of the program on that. So the axis has to stay
// even on a call where its size is 1.

void keep_flexible_axes(Graph& graph) {
  graph.for_each_op("squeeze", [&](const Op& op) {
    const Shape shape = graph.type(op.arg("x")).shape;
    const std::optional<kernels::Axes> named = axes_of(graph, op);
    if (!named) return;
    Shape ones;
    bool names_flexible = false;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if ((*named)[axis] && shape[axis] == 1) ones.push_back(axis);
      names_flexible = names_flexible || ((*named)[axis] && shape[axis] == kUnknownDim);
    }
    // Older versions of coremltools drop every axis that is named, so the declared rank has to decide.
    const ir::Type& result = graph.type(op.outputs[0]);
    if (names_flexible && result.has_rank && result.shape.rank() == shape.rank() - ones.rank()) {
      graph.set_arg(op, "axes", add_ints(graph, ones));
    }
  });
}

// widen_gather_indices: gather(x, cast(indices, int16)) -> gather(x, indices). To suit the Neural Engine, coremltools
// casts the integers that a gather, a squeeze or a topk reads to 16 bits. It does so without knowing their values, and
// may even choose uint16 for negative ones. They must not wrap.

namespace {

/// The integers that `id` is a cast of to 16 bits, or kNoValue.
ValueId before_narrowing(const Graph& graph, ValueId id) {
  const Op* cast = graph.producer(id, "cast");
  if (cast == nullptr || !is_integer(graph.type(id).dtype) || bits_of(graph.type(id).dtype) != 16) return kNoValue;
  return is_integer(graph.type(cast->arg("x")).dtype) ? cast->arg("x") : kNoValue;
}

/// Makes an op that picks from narrowed integers pick from the original ones, and narrows its result instead.
bool narrow_afterwards(Graph& graph, const Op& op) {
  const ValueId wide = before_narrowing(graph, op.arg("x"));
  if (wide == kNoValue || op.outputs.size() != 1) return false;
  const ValueId dtype = graph.producer(op.arg("x"))->arg("dtype");
  Op twin = op;
  twin.set_arg("x", wide);
  ir::Type type = graph.type(op.outputs[0]);
  type.dtype = graph.type(wide).dtype;
  const ValueId picked = graph.add_op(op, op.kind, twin.args, type);
  graph.replace(op, "cast", {{"x", {picked}}, {"dtype", {dtype}}});
  return true;
}

/// Makes a `topk` read the original integers. It does so only if all readers of its values are casts, since any other
/// would expect them to fit 16 bits.
void widen_topk(Graph& graph, const Op& op) {
  const auto is_cast = [](const Op* reader) { return reader != nullptr && reader->kind == "cast"; };
  const ValueId wide = before_narrowing(graph, op.arg("x"));
  if (wide != kNoValue && std::ranges::all_of(graph.readers(op.outputs[0]), is_cast)) graph.set_arg(op, "x", wide);
}

/// coremltools wraps negative indices with select(y >= 0, y, y + size), and `y` may itself have gone through 16 bits.
/// This makes that guard read the original integers.
void widen_before_guard(Graph& graph, ValueId indices) {
  const Op* select = graph.sole_producer(indices, "select");
  const Op* cast = select == nullptr ? nullptr : graph.producer(select->arg("a"), "cast");
  if (cast == nullptr || graph.readers(cast->outputs[0]).size() != 3) return;
  const Op* test = graph.sole_producer(select->arg("cond"), "greater_equal");
  const Op* sum = graph.sole_producer(select->arg("b"), "add");
  const ValueId wide = before_narrowing(graph, cast->arg("x"));
  if (test == nullptr || sum == nullptr || wide == kNoValue) return;
  if (test->arg("x") == cast->outputs[0] && sum->arg("x") == cast->outputs[0]) graph.set_arg(*cast, "x", wide);
}

}  // namespace

void widen_gather_indices(Graph& graph) {
  std::unordered_set<ValueId> moved_casts;
  graph.for_each_op([&](const Op& op) {
    const bool is_gather = ops::has_trait(op, ops::kGather);
    if (is_gather) {
      const ValueId wide = before_narrowing(graph, op.arg("indices"));
      if (wide != kNoValue) graph.set_arg(op, "indices", wide);
      widen_before_guard(graph, op.arg("indices"));
    }
    if (is_gather || op.kind == "squeeze") {
      if (narrow_afterwards(graph, op)) moved_casts.insert(op.outputs[0]);
    } else if (op.kind == "topk") {
      widen_topk(graph, op);
    } else if (op.kind == "cast" && moved_casts.contains(op.arg("x"))) {
      graph.set_arg(op, "x", graph.producer(op.arg("x"))->arg("x"));
    }
  });
}

// hoist_casts: moves a cast out of a loop if its operand comes from outside the loop. coremltools casts a recurrent
// layer's whole input in every iteration, which in fp16 mode would take time quadratic in the input's length.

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
