// read_state widens a whole state, of which a program often wants a slice, a shape, or keys for attention. This gives
// those readers a window on the state instead (ops/state_window.h).
#include <algorithm>
#include <unordered_map>

#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// Whether the op is a view whose rows are parts of its operand's rows, which the runtime never has to copy.
bool keeps_rows(const Graph& graph, const Op& op) {
  if (op.kind != "slice_by_index" && op.kind != "slice_by_size") return false;
  const auto ends_in = [&](std::string_view name, int32_t wanted) {
    const auto values = graph.ints(op.arg(name));
    return op.arg(name) == kNoValue || (values && !values->empty() && values->back() == wanted);
  };
  return ends_in("stride", 1) && ends_in("squeeze_mask", 0);
}

class Windows {
 public:
  explicit Windows(Graph& graph) : graph_(graph) {}

  /// The read_state that the value is, or is a slice of; else null.
  const Op* read_behind(ValueId id) const {
    // One an axis is as many as a converter writes. Each slice of a long series would otherwise walk all of it.
    constexpr int kMostSlices = Shape::kMaxRank;
    const Op* op = graph_.producer(id);
    for (int slices = 0; slices < kMostSlices && op != nullptr && keeps_rows(graph_, *op); ++slices)
      op = graph_.producer(op->arg("x"));
    if (op == nullptr || op->kind != "read_state") return nullptr;
    const ir::Type& state = graph_.type(op->arg("input"));
    return (state.dtype == DType::kFp16 || state.dtype == DType::kFp32) && state.shape.rank() > 0 ? op : nullptr;
  }

  /// The state, if `reader` would find in it what the value holds; else kNoValue.
  ValueId state_for(ValueId id, const Op& reader) const {
    const Op* read = read_behind(id);
    return read != nullptr && graph_.is_unchanged_between(read->arg("input"), *read, reader) ? read->arg("input")
                                                                                             : kNoValue;
  }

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
  Windows windows(graph);
  graph.for_each_op("attention", [&](const Op& op) {
    for (const std::string operand : {"key", "value"}) {
      const ValueId state = windows.state_for(op.arg(operand), op);
      if (state == kNoValue) continue;
      graph.set_arg(op, operand + "_state", state);
      graph.set_arg(op, operand, windows.window_of(op.arg(operand)));
    }
  });
  // Backwards, so that only the last of a series of slices is read. The runtime skips the read if just its shape
  // counts.
  graph.for_each_op_backwards([&](const Op& op) {
    const ValueId state = keeps_rows(graph, op) ? windows.state_for(op.outputs[0], op) : kNoValue;
    if (state != kNoValue)
      graph.replace(op, "read_state_window", {{"input", {state}}, {"window", {windows.window_of(op.outputs[0])}}});
  });
}

}  // namespace milrun::passes
