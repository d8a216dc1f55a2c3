// coremltools casts a gather's indices, and the integers that pass through a squeeze, to 16 bits to suit the Neural
// Engine. It may even choose uint16 for negative ones. Core ML does not let them wrap.
#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// The integers that `id` is a cast of to 16 bits, or kNoValue.
ValueId before_narrowing(const Graph& graph, ValueId id) {
  const Op* cast = graph.producer(id, "cast");
  if (cast == nullptr || !is_integer(graph.type(id).dtype) || bits_of(graph.type(id).dtype) != 16) return kNoValue;
  return is_integer(graph.type(cast->arg("x")).dtype) ? cast->arg("x") : kNoValue;
}

/// If `id` is a squeeze of narrowed integers, adds a squeeze of the original ones before `reader`.
ValueId squeeze_wide(Graph& graph, const Op& reader, ValueId id) {
  const Op* squeeze = graph.producer(id, "squeeze");
  const ValueId wide = squeeze == nullptr ? kNoValue : before_narrowing(graph, squeeze->arg("x"));
  if (wide == kNoValue) return kNoValue;
  ir::Type type = graph.type(id);
  type.dtype = graph.type(wide).dtype;
  return graph.add_op(reader, "squeeze", {{"x", {wide}}, {"axes", {squeeze->arg("axes")}}}, type);
}

/// Between two such casts, coremltools counts negative indices from the end: select(y >= 0, y, y + size).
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
  graph.for_each_op([&](const Op& op) {
    const bool is_gather = op.kind.starts_with("gather");
    if (!is_gather && op.kind != "cast") return;
    const std::string_view name = is_gather ? "indices" : "x";
    ValueId wide = squeeze_wide(graph, op, op.arg(name));
    if (wide == kNoValue && is_gather) wide = before_narrowing(graph, op.arg(name));
    if (wide != kNoValue) graph.set_arg(op, name, wide);
    if (is_gather) widen_before_guard(graph, op.arg(name));
  });
}

}  // namespace milrun::passes
