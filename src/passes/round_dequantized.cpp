// round_dequantized: op(quantized weight) -> op(decode(quantized weight)), in fp16 mode. Kernels dequantize in fp32 as
// they read, while the program declares the dequantized weights as fp16. As the result of a step of their own, they are
// rounded like any other.
#include "passes/round_dequantized.h"

#include <algorithm>

#include "passes/graph.h"

namespace milrun::passes {

bool is_dequantized(const Constant* constant) {
  return constant != nullptr && constant->dtype == DType::kFp16 &&
         (constant->as<Affine>() != nullptr || std::ranges::any_of(constant->parts(), is_dequantized));
}

void round_dequantized(ir::Function& function, std::string_view source) {
  Graph::edit_blocks(function, source, [](Graph& graph) {
    graph.for_each_op([&](const Op& op) {
      // A gather's result is rounded anyway, so its table need not be decoded.
      if (op.kind.starts_with("gather")) return;
      std::vector<ir::Arg> args = op.args;
      bool changed = false;
      for (ir::Arg& arg : args) {
        for (ValueId& id : arg.values) {
          if (!is_dequantized(graph.constant(id))) continue;
          id = graph.add_op(op, "decode", {{"x", {id}}}, graph.type(id));
          changed = true;
        }
      }
      if (changed) graph.replace(op, op.kind, std::move(args));
    });
  });
}

}  // namespace milrun::passes
