// Does once what a program does several times, such as the sines and cosines that each layer works out anew.
#include <algorithm>
#include <unordered_map>

#include "ops/registry.h"
#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// Constants up to this size are compared by their contents.
constexpr size_t kComparedBytes = 512;

template <class T>
void append_bytes(std::string& key, const T& value) {
  key.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void append_operand(std::string& key, const Graph& graph, ValueId id) {
  const Constant* constant = graph.constant(id);
  const Dense* dense = constant != nullptr ? constant->as<Dense>() : nullptr;
  if (dense != nullptr && dense->bytes.size() <= kComparedBytes) {
    key += 'd';
    append_bytes(key, constant->dtype);
    append_bytes(key, constant->shape.rank());
    for (const int64_t dim : constant->shape) append_bytes(key, dim);
    key.append(reinterpret_cast<const char*>(dense->bytes.data()), dense->bytes.size());
  } else if (const auto text = graph.text(id)) {
    key += 's';
    append_bytes(key, text->size());
    key += *text;
  } else {
    key += 'v';
    append_bytes(key, id);
  }
}

bool is_pure(const Graph& graph, const Op& op) {
  bool pure = op.blocks.empty() && !op.outputs.empty() && !ops::find_op(op.kind)->random;
  ir::for_each_read(op, [&](ValueId id) { pure = pure && graph.type(id).kind == ir::ValueKind::kTensor; });
  return pure;
}

/// Says what the op does, with `operand` saying what each operand is.
template <class Describe>
std::string key_of(const Graph& graph, const Op& op, const Describe& operand) {
  std::string key = op.kind;
  append_bytes(key, graph.type(op.outputs[0]).dtype);
  for (const ir::Arg& arg : op.args) {
    key += ' ' + arg.name + '=';
    for (const ValueId id : arg.values) operand(key, arg.name, id);
  }
  return key;
}

/// Finds flexible values that must have the same shape: those that the same moves made of values of the same shape.
class EqualShapes {
 public:
  explicit EqualShapes(Graph& graph) : graph_(graph) {}

  /// Makes the op ask an earlier value, where it wants only a shape.
  void share(const Op& op) {
    if (!op.blocks.empty() || op.kind.starts_with("constexpr")) return;
    for (const ops::Param& param : ops::find_op(op.kind)->params) {
      if ((param.flags & (ops::kShapeOnly | ops::kVariadic)) != ops::kShapeOnly) continue;
      const ValueId id = op.arg(param.key.text);
      if (!sorts_.contains(id)) continue;
      ValueId& asked = asked_.try_emplace(sorts_[id], id).first->second;
      if (graph_.producer(asked) == nullptr) asked = id;
      if (asked != id) graph_.set_arg(op, param.key.text, asked);
    }
  }

  void learn(const Op& op) {
    static constexpr std::string_view kMoves[] = {"expand_dims", "reshape", "slice_by_index", "slice_by_size",
                                                  "squeeze",     "tile",    "transpose"};
    if (std::ranges::count(kMoves, op.kind) == 0 || graph_.type(op.outputs[0]).is_static()) return;
    const std::string key = key_of(graph_, op, [&](std::string& text, std::string_view name, ValueId id) {
      if (name == "x" && graph_.type(id).is_static()) {
        text += fmt::format("{}", graph_.type(id).shape);
      } else {
        append_operand(text, graph_, name == "x" && sorts_.contains(id) ? sorts_[id] : id);
      }
    });
    sorts_[op.outputs[0]] = firsts_.try_emplace(key, op.outputs[0]).first->second;
  }

 private:
  Graph& graph_;
  std::unordered_map<std::string, ValueId> firsts_;
  std::unordered_map<ValueId, ValueId> sorts_;  ///< The first value with the same shape.
  std::unordered_map<ValueId, ValueId> asked_;  ///< By that, the first whose shape was asked for.
};

}  // namespace

void merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, const Op*> seen;
  EqualShapes shapes(graph);
  graph.for_each_op([&](const Op& op) {
    shapes.share(op);
    shapes.learn(op);
    if (!is_pure(graph, op)) return;
    std::string key =
        key_of(graph, op, [&](std::string& text, std::string_view, ValueId id) { append_operand(text, graph, id); });
    const auto [entry, is_new] = seen.try_emplace(std::move(key), &op);
    const Op& first = *entry->second;
    if (is_new || first.kind.empty() || first.outputs.size() != op.outputs.size()) return;
    for (size_t i = 0; i < op.outputs.size(); ++i) graph.forward(op.outputs[i], first.outputs[i]);
  });
}

}  // namespace milrun::passes
