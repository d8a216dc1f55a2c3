// fuse_gru_loops: the while_loop that coremltools writes for PyTorch's GRU -> three `linear` ops on the whole sequence,
// and a `gru_loop`. The loop is
//
//     for (i = 0; i < limit; ++i)
//       x = inputs[i], h = history[i]
//       reset = sigmoid(linear(x) + linear(h)), update = sigmoid(linear(x) + linear(h))
//       history[i + 1] += (1 - update) * tanh(linear(x) + reset * linear(h)) + update * h
//
// It runs before the other fusions, which would rewrite the loop's body.
#include <algorithm>
#include <array>
#include <unordered_map>

#include "passes/patterns.h"

namespace milrun::passes {
namespace {

/// The two linear layers of one gate.
struct GruGate {
  const Op* of_input = nullptr;
  const Op* of_state = nullptr;
};

struct GruCell {
  ValueId inputs = kNoValue;
  std::array<GruGate, 3> gates;  ///< Reset, candidate and update.
};

/// Matches the ops of one block of a loop whose first variable is a counter, which is never negative.
class LoopBlock {
 public:
  LoopBlock(const Graph& graph, const ir::Block& block) : graph_(graph), block_(block) {
    for (const Op& op : block.ops) {
      for (const ValueId id : op.outputs) producers_[id] = &op;
    }
  }

  /// For the condition `counter < limit`.
  ValueId limit() const {
    const Op* less = producer(block_.results[0], "less");
    if (less == nullptr || !is_counter(less->arg("x"))) return kNoValue;
    const ValueId limit = less->arg("y");
    const ir::Type& type = graph_.type(limit);
    return is_invariant(limit) && type.dtype == DType::kInt32 && type.is_static() && type.shape.count() == 1 ? limit
                                                                                                             : kNoValue;
  }

  /// For the body.
  std::optional<GruCell> cell() const {
    const Op* scatter = producer(block_.results[1], "scatter");
    if (scatter == nullptr || !is_next_count(block_.results[0]) || !is_next_count(scatter->arg("indices")) ||
        uncast(scatter->arg("data")) != block_.params[1] || graph_.scalar(*scatter, "axis") != 0 ||
        (scatter->arg("mode") != kNoValue && graph_.text(scatter->arg("mode")) != "add"))
      return std::nullopt;
    const Op* blend = producer(across_first_axis(scatter->arg("updates"), "expand_dims"), "add");
    if (blend == nullptr) return std::nullopt;
    const Op* fresh = producer(blend->arg("x"), "mul");
    const Op* kept = producer(blend->arg("y"), "mul");
    if (fresh == nullptr || kept == nullptr || row_source(kept->arg("y")) != block_.params[1]) return std::nullopt;
    const Op* complement = producer(fresh->arg("x"), "sub");
    if (complement == nullptr || graph_.scalar(complement->arg("x")) != 1 ||
        uncast(complement->arg("y")) != uncast(kept->arg("x")))
      return std::nullopt;
    const Op* candidate = sum_before(fresh->arg("y"), "tanh");
    const Op* gated = candidate != nullptr ? producer(candidate->arg("y"), "mul") : nullptr;
    if (gated == nullptr) return std::nullopt;
    return checked(
        {sigmoid_gate(gated->arg("x")), gate_of(candidate->arg("x"), gated->arg("y")), sigmoid_gate(kept->arg("x"))});
  }

 private:
  /// The value before any casts that keep it as it is.
  ValueId uncast(ValueId id) const {
    for (auto found = producers_.find(id); found != producers_.end() && found->second->kind == "cast";
         found = producers_.find(id)) {
      const ValueId before = found->second->arg("x");
      const DType from = graph_.type(before).dtype;
      const DType to = graph_.type(id).dtype;
      if (from != to && !(is_float(from) && is_float(to))) break;
      id = before;
    }
    return id;
  }

  const Op* producer(ValueId id, std::string_view kind) const {
    const auto found = producers_.find(uncast(id));
    return found != producers_.end() && found->second->kind == kind ? found->second : nullptr;
  }

  bool is_invariant(ValueId id) const {
    return id != kNoValue && !producers_.contains(id) && std::ranges::count(block_.params, id) == 0;
  }

  /// The value before select(x >= 0, x, ...), with which coremltools wraps negative indices.
  ValueId unguarded(ValueId id) const {
    const Op* select = producer(id, "select");
    const Op* test = select != nullptr ? producer(select->arg("cond"), "greater_equal") : nullptr;
    const bool is_guard =
        test != nullptr && graph_.scalar(test->arg("y")) == 0 && uncast(test->arg("x")) == uncast(select->arg("a"));
    return uncast(is_guard ? select->arg("a") : id);
  }

  bool is_counter(ValueId id) const { return unguarded(id) == block_.params[0]; }

  bool is_next_count(ValueId id) const {
    const Op* sum = producer(unguarded(id), "add");
    return sum != nullptr && is_counter(sum->arg("x")) && graph_.scalar(sum->arg("y")) == 1;
  }

  /// The operand of a `squeeze` or an `expand_dims` of the first axis alone.
  ValueId across_first_axis(ValueId id, std::string_view kind) const {
    const Op* op = producer(id, kind);
    return op != nullptr && graph_.scalar(op->arg("axes")) == 0 ? op->arg("x") : kNoValue;
  }

  /// The tensor of which `id` is the row that the counter names.
  ValueId row_source(ValueId id) const {
    const Op* gather = producer(across_first_axis(id, "squeeze"), "gather");
    const bool is_row = gather != nullptr && graph_.scalar(*gather, "axis") == 0 &&
                        graph_.scalar(*gather, "batch_dims") == 0 && is_counter(gather->arg("indices"));
    return is_row ? uncast(gather->arg("x")) : kNoValue;
  }

  const Op* sum_before(ValueId id, std::string_view activation) const {
    const Op* op = producer(id, activation);
    return op != nullptr ? producer(op->arg("x"), "add") : nullptr;
  }

  GruGate gate_of(ValueId of_input, ValueId of_state) const {
    return {producer(of_input, "linear"), producer(of_state, "linear")};
  }

  GruGate sigmoid_gate(ValueId id) const {
    const Op* sum = sum_before(id, "sigmoid");
    return sum != nullptr ? gate_of(sum->arg("x"), sum->arg("y")) : GruGate{};
  }

  bool is_layer_of(const Op* linear, ValueId source, int64_t channels) const {
    if (linear == nullptr || row_source(linear->arg("x")) != source) return false;
    const Constant* weight = graph_.constant(linear->arg("weight"));
    return weight != nullptr && weight->shape[0] == channels &&
           (linear->arg("bias") == kNoValue || graph_.constant(linear->arg("bias")) != nullptr);
  }

  std::optional<GruCell> checked(const std::array<GruGate, 3>& gates) const {
    const ValueId history = block_.params[1];
    const ValueId inputs = gates[0].of_input != nullptr ? row_source(gates[0].of_input->arg("x")) : kNoValue;
    if (!is_invariant(inputs)) return std::nullopt;
    const Shape& shape = graph_.type(history).shape;
    const Shape& input_shape = graph_.type(inputs).shape;
    const auto fits = [&](const GruGate& gate) {
      return is_layer_of(gate.of_input, inputs, shape[2]) && is_layer_of(gate.of_state, history, shape[2]);
    };
    if (shape.rank() != 3 || input_shape.rank() != 3 || !std::ranges::all_of(gates, fits)) return std::nullopt;
    return GruCell{inputs, gates};
  }

  const Graph& graph_;
  const ir::Block& block_;
  std::unordered_map<ValueId, const Op*> producers_;
};

bool has_counter_and_history(const Graph& graph, const Op& loop) {
  if (loop.outputs.size() != 2 || !graph.readers(loop.outputs[0]).empty()) return false;
  const ValueId start = loop.arg("loop_vars");
  return graph.scalar(start) == 0 && graph.type(start).dtype == DType::kInt32 && graph.type(start).shape == Shape{1} &&
         graph.type(loop.outputs[1]).kind == ir::ValueKind::kTensor;
}

}  // namespace

void fuse_gru_loops(Graph& graph) {
  graph.for_each_op("while_loop", [&](const Op& loop) {
    if (!has_counter_and_history(graph, loop)) return;
    const ValueId limit = LoopBlock(graph, loop.blocks[0]).limit();
    const std::optional<GruCell> cell = LoopBlock(graph, loop.blocks[1]).cell();
    if (limit == kNoValue || !cell) return;

    std::vector<ir::Arg> args = {{"history", {loop.find_arg("loop_vars")->values[1]}}, {"time_steps", {limit}}};
    ir::Type result = graph.type(loop.outputs[1]);
    result.dtype = DType::kFp16;
    constexpr std::array kNames = {"reset", "candidate", "update"};
    for (size_t i = 0; i < kNames.size(); ++i) {
      const auto [of_input, of_state] = cell->gates.at(i);
      ir::Type type = graph.type(cell->inputs);
      type.dtype = graph.type(of_input->outputs[0]).dtype;
      type.shape[2] = graph.constant(of_input->arg("weight"))->shape[0];
      Op whole{"linear", of_input->args};
      whole.set_arg("x", cell->inputs);
      const std::string name = kNames.at(i);
      args.push_back({name + "_input", {graph.add_op(loop, "linear", whole.args, type)}});
      args.push_back({name + "_weight", {of_state->arg("weight")}});
      args.push_back({name + "_bias", {of_state->arg("bias")}});
      // The result's type says how accurate the matmuls must be.
      if (graph.type(of_state->outputs[0]).dtype != DType::kFp16) result.dtype = DType::kFp32;
    }
    graph.forward(loop.outputs[1], graph.add_op(loop, "gru_loop", args, result));
  });
}

}  // namespace milrun::passes
