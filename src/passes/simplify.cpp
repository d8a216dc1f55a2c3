// Small rewrites that remove work without fusing anything.
#include <algorithm>

#include "passes/patterns.h"

namespace milrun::passes {

// remove_copies: identity(x), cast(x) and reshape(x) -> x, where they change nothing. All floats are held as fp32, so
// that includes every cast between float types. Later passes then match patterns across these ops.

namespace {

bool changes_nothing(const Graph& graph, const Op& op) {
  if (op.kind == "identity") return true;
  if (op.kind != "cast" && op.kind != "reshape") return false;
  const ir::Type& from = graph.type(op.arg("x"));
  const ir::Type& to = graph.type(op.outputs[0]);
  if (op.kind == "cast") return from.dtype == to.dtype || (is_float(from.dtype) && is_float(to.dtype));
  return from.is_static() && to.is_static() && from.shape == to.shape;
}

}  // namespace

void remove_copies(Graph& graph) {
  graph.for_each_op([&](const Op& op) {
    if (changes_nothing(graph, op)) graph.forward(op.outputs[0], op.arg("x"));
  });
}

// drop_zero_biases: linear(x, weight, bias = 0) -> linear(x, weight). coremltools gives a bias of zeros to each linear
// layer that has none. In a GEMV, waiting for that bias to arrive from memory is a noticeable part of the time.

namespace {

bool is_zeros(const Constant& constant) {
  constexpr size_t kMostBytes = 256 << 10;  // A larger constant is not scanned, which keeps a load quick.
  const Dense* dense = constant.as<Dense>();
  if (dense == nullptr || dense->bytes.empty() || dense->bytes.size() > kMostBytes) return false;
  const std::span<const std::byte> bytes = dense->bytes;
  return bytes[0] == std::byte{} && std::ranges::equal(bytes.subspan(1), bytes.first(bytes.size() - 1));
}

}  // namespace

void drop_zero_biases(Graph& graph) {
  graph.for_each_op("linear", [&](const Op& op) {
    // If the weight is computed, its size may only be known on a call, which then has to check the bias against it.
    if (op.arg("bias") == kNoValue || graph.constant(op.arg("weight")) == nullptr) return;
    const Constant* bias = graph.constant(op.arg("bias"));
    if (bias != nullptr && is_zeros(*bias)) graph.set_arg(op, "bias", kNoValue);
  });
}

// absorb_transposes: transpose(transpose(x)) -> transpose(x), and matmul(transpose(x), y) -> matmul(x, y, transpose_x).
// A transpose that keeps the last axis in place is a free view, while one that moves it is a copy. A matmul can read
// its operands transposed, so it takes over the swap of the last two axes and leaves at most a view.

namespace {

void merge_with_earlier_transpose(Graph& graph, const Op& op) {
  std::optional<Shape> perm = perm_of(graph, &op);
  if (!perm) return;
  const Op* source = graph.producer(op.arg("x"));
  if (const std::optional<Shape> earlier = perm_of(graph, source)) {
    for (int64_t& axis : *perm) axis = (*earlier)[axis];
    graph.replace(op, "transpose", {{"x", {source->arg("x")}}, {"perm", {add_ints(graph, *perm)}}});
  }
  if (std::ranges::is_sorted(*perm)) graph.forward(op.outputs[0], op.arg("x"));
}

void absorb_into_matmul(Graph& graph, const Op& matmul, std::string_view operand, std::string_view flag) {
  const Op* transpose = graph.producer(matmul.arg(operand));
  std::optional<Shape> perm = perm_of(graph, transpose);
  const std::optional<double> is_transposed = graph.scalar(matmul, flag);
  if (!perm || !is_transposed || perm->rank() < 2) return;
  const int last = perm->rank() - 1;
  if ((*perm)[last - 1] != last) return;
  ir::Type type = graph.type(transpose->outputs[0]);
  std::swap((*perm)[last - 1], (*perm)[last]);
  std::swap(type.shape[last - 1], type.shape[last]);
  ValueId source = transpose->arg("x");
  if (!std::ranges::is_sorted(*perm))
    source = graph.add_op(matmul, "transpose", {{"x", {source}}, {"perm", {add_ints(graph, *perm)}}}, type);
  graph.set_arg(matmul, operand, source);
  graph.set_arg(matmul, flag, graph.add_constant(make_bool(*is_transposed == 0)));
}

}  // namespace

void absorb_transposes(Graph& graph) {
  graph.for_each_op("transpose", [&](const Op& op) { merge_with_earlier_transpose(graph, op); });
  graph.for_each_op("matmul", [&](const Op& op) {
    absorb_into_matmul(graph, op, "x", "transpose_x");
    absorb_into_matmul(graph, op, "y", "transpose_y");
  });
}

}  // namespace milrun::passes
