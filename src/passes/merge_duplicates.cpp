// merge_duplicates: common subexpression elimination. Two ops of the same kind on the same operands become one, such as
// the sines and cosines of RoPE that each layer computes anew.
//
// Flexible values that differ can still be known to have the same shape, as the KV caches of all layers do. Ops that
// read only a shape are pointed at the first such value, so that the arithmetic on those shapes is merged too.
#include <algorithm>
#include <unordered_map>

#include "ops/registry.h"
#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// Constants up to this size are compared by their contents.
constexpr size_t kComparedBytes = 512;

template <class T>
void append_bytes(std::string& signature, const T& value) {
  signature.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_operand(std::string& signature, const Graph& graph, ValueId id) {
  const Constant* constant = graph.constant(id);
  const Dense* dense = constant != nullptr ? constant->as<Dense>() : nullptr;
  if (dense != nullptr && dense->bytes.size() <= kComparedBytes) {
    signature += 'd';
    append_bytes(signature, constant->dtype);
    append_bytes(signature, constant->shape.rank());
    for (const int64_t dim : constant->shape) append_bytes(signature, dim);
    signature.append(reinterpret_cast<const char*>(dense->bytes.data()), dense->bytes.size());
  } else if (const auto text = graph.text(id)) {
    signature += 's';
    append_bytes(signature, text->size());
    signature += *text;
  } else {
    signature += 'v';
    append_bytes(signature, id);
  }
}

bool is_pure(const Graph& graph, const Op& op) {
  bool pure = op.blocks.empty() && !op.outputs.empty() && !ops::has_trait(op, ops::kRandom);
  ir::for_each_read(op, [&](ValueId id) { pure = pure && graph.type(id).kind == ir::ValueKind::kTensor; });
  return pure;
}

/// A string that is equal for ops that do the same. `operand` appends what stands for each operand.
template <class Describe>
std::string signature_of(const Graph& graph, const Op& op, const Describe& operand) {
  std::string signature = op.kind;
  append_bytes(signature, graph.type(op.outputs[0]).dtype);
  for (const ir::Arg& arg : op.args) {
    signature += ' ' + arg.name + '=';
    for (const ValueId id : arg.values) operand(signature, arg.name, id);
  }
  return signature;
}

/// Finds flexible values that must have the same shape: those made by the same reshapes and slices from values of the
/// same shape.
class EqualShapes {
 public:
  explicit EqualShapes(Graph& graph) : graph_(graph) {}

  /// Points each operand of which the op reads only the shape at an earlier value of that shape.
  void share(const Op& op) {
    if (!op.blocks.empty()) return;
    for (const ops::Param& param : ops::find_op(op.kind)->params) {
      if ((param.flags & (ops::kShapeOnly | ops::kVariadic)) != ops::kShapeOnly) continue;
      const ValueId id = op.arg(param.name.text);
      if (!representatives_.contains(id)) continue;
      ValueId& asked = asked_.try_emplace(representatives_[id], id).first->second;
      if (graph_.producer(asked) == nullptr) asked = id;
      if (asked != id) graph_.set_arg(op, param.name.text, asked);
    }
  }

  /// Records which earlier value has the shape of the op's result.
  void learn(const Op& op) {
    static constexpr std::string_view kShapedByOperands[] = {
        "expand_dims", "reshape", "slice_by_index", "slice_by_size", "squeeze", "tile", "transpose"};
    if (std::ranges::count(kShapedByOperands, op.kind) == 0 || graph_.type(op.outputs[0]).is_static()) return;
    const std::string signature = signature_of(graph_, op, [&](std::string& text, std::string_view name, ValueId id) {
      if (name == "x" && graph_.type(id).is_static()) {
        text += fmt::format("{}", graph_.type(id).shape);
      } else {
        append_operand(text, graph_, name == "x" && representatives_.contains(id) ? representatives_[id] : id);
      }
    });
    representatives_[op.outputs[0]] = firsts_.try_emplace(signature, op.outputs[0]).first->second;
  }

 private:
  Graph& graph_;
  std::unordered_map<std::string, ValueId> firsts_;
  std::unordered_map<ValueId, ValueId> representatives_;  ///< For each value, the first with the same shape.
  std::unordered_map<ValueId, ValueId> asked_;  ///< For each representative, the first value whose shape was read.
};

}  // namespace

void merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, const Op*> seen;
  EqualShapes shapes(graph);
  graph.for_each_op([&](const Op& op) {
    shapes.share(op);
    shapes.learn(op);
    if (!is_pure(graph, op)) return;
    std::string signature = signature_of(
        graph, op, [&](std::string& text, std::string_view, ValueId id) { append_operand(text, graph, id); });
    const auto [entry, is_new] = seen.try_emplace(std::move(signature), &op);
    const Op& first = *entry->second;
    if (is_new || first.kind.empty() || first.outputs.size() != op.outputs.size()) return;
    for (size_t i = 0; i < op.outputs.size(); ++i) graph.forward(op.outputs[i], first.outputs[i]);
  });
}

}  // namespace milrun::passes
