// PyTorch's masked_fill selects a very low number in place of some attention scores. Adding that number does the same
// to finite scores, and is the form that fuse_attention takes.
#include "passes/arithmetic.h"

namespace milrun::passes {
namespace {

/// Adding any plausible score to this leaves it as it is.
constexpr double kHighestFill = -1e30;

}  // namespace

void add_masks(Graph& graph) {
  graph.for_each_op("matmul", [&](const Op& product) {
    const Op* softmax = graph.sole_producer(product.arg("x"), "softmax");
    const Op* select = softmax != nullptr ? graph.sole_producer(softmax->arg("x"), "select") : nullptr;
    if (select == nullptr) return;
    for (const auto& [filled, kept] : {std::pair{"a", "b"}, {"b", "a"}}) {
      const ValueId scores = select->arg(kept);
      const bool is_mask = graph.scalar(select->arg(filled)).value_or(0) <= kHighestFill;
      if (!is_mask || graph.readers(scores).size() != 1 || !keeps_float_shape(graph, *select, scores)) continue;
      ir::Type type = graph.type(select->arg("cond"));
      type.dtype = DType::kFp32;
      const ValueId low = graph.add_constant(make_float(static_cast<float>(*graph.scalar(select->arg(filled)))));
      const ValueId mask = graph.add_op(
          *select, "select",
          {{"cond", {select->arg("cond")}}, {filled, {low}}, {kept, {graph.add_constant(make_float(0))}}}, type);
      graph.replace(*select, "add", {{"x", {scores}}, {"y", {mask}}});
      return;
    }
  });
}

}  // namespace milrun::passes
