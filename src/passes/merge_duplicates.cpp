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

}  // namespace

void merge_duplicates(Graph& graph) {
  std::unordered_map<std::string, const Op*> seen;
  graph.for_each_op([&](const Op& op) {
    if (!is_pure(graph, op)) return;
    std::string key = op.kind;
    append_bytes(key, graph.type(op.outputs[0]).dtype);
    for (const ir::Arg& arg : op.args) {
      key += ' ' + arg.name + '=';
      for (const ValueId id : arg.values) append_operand(key, graph, id);
    }
    const auto [entry, is_new] = seen.try_emplace(std::move(key), &op);
    const Op& first = *entry->second;
    if (is_new || first.kind.empty() || first.outputs.size() != op.outputs.size()) return;
    for (size_t i = 0; i < op.outputs.size(); ++i) graph.forward(op.outputs[i], first.outputs[i]);
  });
}

}  // namespace milrun::passes
