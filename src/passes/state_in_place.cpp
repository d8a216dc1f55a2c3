// MIL can only read or write a whole state, while a decoder touches a few rows of its KV cache for each token. These
// passes make the work proportional to the rows that are touched.
#include <algorithm>
#include <unordered_map>

#include "passes/patterns.h"

namespace milrun::passes {

// write_state_in_place: finds write_state(f(read_state)) where f changes only a few rows.
//
//   slice_update(state, ...)         -> write_state_slice
//   state * (1 - rows to clear)      -> scale_state_rows
//   state + one_hot' * new rows      -> add_to_state_slots

namespace {

/// Whether `id` holds what the state does just before `write`.
bool is_current(const Graph& graph, ValueId id, const Op& write) {
  const Op* read = graph.producer(id, "read_state");
  return read != nullptr && read->arg("input") == write.arg("input") &&
         graph.is_unchanged_between(write.arg("input"), *read, write);
}

void write_slice(Graph& graph, const Op& write, const Op& update) {
  if (!is_current(graph, update.arg("x"), write)) return;
  Op fused = update;
  fused.remove_arg("x");
  fused.set_arg("input", write.arg("input"));
  graph.replace(write, "write_state_slice", fused.args);
}

bool scale_rows(Graph& graph, const Op& write, ValueId factors) {
  const ir::Type& type = graph.type(factors);
  const Shape& state = graph.type(write.arg("input")).shape;
  if (!type.is_static() || type.shape.rank() < 2 || type.shape.back() != 1 || broadcast(type.shape, state) != state)
    return false;
  // Factors of the form 1 - x are 1 but for the few rows to clear. Other factors would change every row, for which the
  // element-wise kernel is faster.
  const Op* complement = graph.producer(factors, "sub");
  if (complement == nullptr || graph.scalar(complement->arg("x")) != 1) return false;
  graph.replace(write, "scale_state_rows", {{"input", {write.arg("input")}}, {"factors", {factors}}});
  return true;
}

bool is_one_hot(const Graph& graph, ValueId id) {
  if (const Op* cast = graph.producer(id, "cast")) id = cast->arg("x");
  const Op* one_hot = graph.producer(id, "one_hot");
  return graph.producer(id, "equal") != nullptr || (one_hot != nullptr && graph.scalar(*one_hot, "off_value") == 0);
}

/// Matches an addend transpose(reshape(one_hot' * values)), where the reshape keeps the first axis and the transpose
/// the last.
bool add_to_slots(Graph& graph, const Op& write, ValueId addend) {
  const Op* transpose = graph.sole_producer(addend, "transpose");
  const std::optional<Shape> perm = perm_of(graph, transpose);
  const Op* reshape = perm ? graph.sole_producer(transpose->arg("x"), "reshape") : nullptr;
  const Op* matmul = reshape != nullptr ? graph.sole_producer(reshape->arg("x"), "matmul") : nullptr;
  if (matmul == nullptr || graph.scalar(*matmul, "transpose_x") != 1 || graph.scalar(*matmul, "transpose_y") != 0)
    return false;
  const ir::Type& weights = graph.type(matmul->arg("x"));
  const ir::Type& values = graph.type(matmul->arg("y"));
  if (!is_one_hot(graph, matmul->arg("x")) || !weights.is_static() || !values.is_static() ||
      weights.shape.rank() != 2 || values.shape.rank() != 2)
    return false;
  if (graph.type(addend).shape != graph.type(write.arg("input")).shape || perm->back() != perm->rank() - 1 ||
      graph.type(reshape->outputs[0]).shape[0] != weights.shape[1])
    return false;
  Shape inverse = *perm;
  for (int axis = 0; axis < perm->rank(); ++axis) inverse[(*perm)[axis]] = axis;
  const Shape& state = graph.type(write.arg("input")).shape;
  if (state[inverse[0]] != weights.shape[1] || state.count() != checked_mul(weights.shape[1], values.shape[1]) ||
      weights.shape[0] != values.shape[0])
    return false;
  if (!is_float(weights.dtype) || !is_float(values.dtype)) return false;
  graph.replace(write, "add_to_state_slots",
                {{"input", {write.arg("input")}},
                 {"weights", {matmul->arg("x")}},
                 {"values", {matmul->arg("y")}},
                 {"perm", {add_ints(graph, inverse)}}});
  return true;
}

}  // namespace

void write_state_in_place(Graph& graph) {
  graph.for_each_op("write_state", [&](const Op& write) {
    const Op* change = graph.producer(write.arg("data"));
    const ir::Type& state = graph.type(write.arg("input"));
    if (change == nullptr || graph.readers(write.arg("data")).size() != 1 || !state.is_static() ||
        state.shape.count() == 0)
      return;
    if (change->kind == "slice_update") {
      write_slice(graph, write, *change);
      return;
    }
    if ((change->kind != "mul" && change->kind != "add") || !is_float(state.dtype) || state.shape.rank() < 2) return;
    for (const auto& [old, other] : both_orders(*change)) {
      if (is_current(graph, old, write) && (change->kind == "mul" ? scale_rows : add_to_slots)(graph, write, other))
        return;
    }
  });
}

// read_state_in_place: `read_state` converts a whole state to fp32, of which a program often wants only a slice, the
// shape, or keys and values for attention. This gives those readers a window on the state instead (ops/state.h).

namespace {

/// Whether the op is a view whose rows are parts of its operand's rows, in their order, which the runtime never has to
/// copy.
bool keeps_rows(const Graph& graph, const Op& op) {
  if (op.kind != "slice_by_index" && op.kind != "slice_by_size") return false;
  const auto ends_in = [&](std::string_view name, int32_t wanted) {
    const auto values = graph.ints(op.arg(name));
    return op.arg(name) == kNoValue || (values && !values->empty() && values->back() == wanted);
  };
  const auto strides = graph.ints(op.arg("stride"));
  return ends_in("stride", 1) && ends_in("squeeze_mask", 0) && (!strides || std::ranges::min(*strides) > 0);
}

class StateWindows {
 public:
  explicit StateWindows(Graph& graph) : graph_(graph) {}

  /// The read_state that the value is, or is a slice of; else null.
  const Op* read_behind(ValueId id) const {
    // A converter writes at most one slice for each axis. Without a bound, a long chain would take quadratic time.
    constexpr int kMostSlices = Shape::kMaxRank;
    const Op* op = graph_.producer(id);
    for (int slices = 0; slices < kMostSlices && op != nullptr && keeps_rows(graph_, *op); ++slices)
      op = graph_.producer(op->arg("x"));
    if (op == nullptr || op->kind != "read_state") return nullptr;
    const ir::Type& state = graph_.type(op->arg("input"));
    return (state.dtype == DType::kFp16 || state.dtype == DType::kFp32) && state.shape.rank() > 0 ? op : nullptr;
  }

  /// The state that the value was read from, if nothing writes it before `reader`; else kNoValue.
  ValueId state_for(ValueId id, const Op& reader) const {
    const Op* read = read_behind(id);
    return read != nullptr && graph_.is_unchanged_between(read->arg("input"), *read, reader) ? read->arg("input")
                                                                                             : kNoValue;
  }

  /// Repeats the value's slices on a window of the state.
  ValueId window_of(ValueId id) {
    if (const auto found = windows_.find(id); found != windows_.end()) return found->second;
    const Op& op = *graph_.producer(id);
    Op twin{"state_window", op.args};
    if (op.kind != "read_state") {
      twin.kind = op.kind;
      twin.set_arg("x", window_of(op.arg("x")));
    }
    return windows_[id] = graph_.add_op(op, twin.kind, twin.args, graph_.type(id));
  }

 private:
  Graph& graph_;
  std::unordered_map<ValueId, ValueId> windows_;
};

}  // namespace

void read_state_in_place(Graph& graph) {
  StateWindows windows(graph);
  graph.for_each_op("attention", [&](const Op& op) {
    for (const std::string operand : {"key", "value"}) {
      const ValueId state = windows.state_for(op.arg(operand), op);
      if (state == kNoValue) continue;
      graph.set_arg(op, operand + "_state", state);
      graph.set_arg(op, operand, windows.window_of(op.arg(operand)));
    }
  });
  // Going backwards, only the last slice of a chain becomes a read. The runtime skips even that if only its shape is
  // used.
  graph.for_each_op_backwards([&](const Op& op) {
    const ValueId state = keeps_rows(graph, op) ? windows.state_for(op.outputs[0], op) : kNoValue;
    if (state != kNoValue)
      graph.replace(op, "read_state_window", {{"input", {state}}, {"window", {windows.window_of(op.outputs[0])}}});
  });
}

}  // namespace milrun::passes
