// The passes that turn ops into constants.
#include <algorithm>

#include "ops/evaluate.h"
#include "ops/registry.h"
#include "passes/function_passes.h"
#include "passes/graph.h"

namespace milrun::passes {

// fold_constexpr: constexpr_*(constants) -> one constant that keeps the compressed form, such as a palette with its
// indices. Nothing is decoded, and no op of that kind ever runs. The function's weights must be bound.

namespace {

/// A malformed one is left for the verifier to refuse.
bool is_foldable_constexpr(const ir::Op& op) {
  return ops::has_trait(op, ops::kConstexpr) && op.blocks.empty() && !op.outputs.empty();
}

void fold_constexpr_op(ir::Function& function, const ir::Op& op) {
  const std::vector<ops::Evaluated> results = ops::evaluate(op, function);
  ops::check_result_count(results.size(), op.outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    ir::Value& value = function.values[op.outputs[i]];
    ops::check_result(*results[i].constant, value);
    value.constant = results[i].constant;
    value.type.shape = value.constant->shape;
    value.type.has_rank = true;
  }
}

void fold_constexpr_block(ir::Function& function, ir::Block& block, std::string_view source) {
  for (ir::Op& op : block.ops) {
    for (ir::Block& nested : op.blocks) fold_constexpr_block(function, nested, source);
    try {
      if (is_foldable_constexpr(op)) fold_constexpr_op(function, op);
    } catch (const Error& error) {
      rethrow_at(ir::place_of(op, function, source), error);
    }
  }
  std::erase_if(block.ops, is_foldable_constexpr);
}

}  // namespace

void fold_constexpr(ir::Function& function, std::string_view source) {
  fold_constexpr_block(function, function.body, source);
}

// fold_constants: evaluates at load each op whose operands are all constants, and replaces it by its results. Budgets
// bound the time and the memory that this takes; what exceeds them is left for the call.

namespace {

bool reads_only_constants(const Graph& graph, const Op& op) {
  bool all = true;
  ir::for_each_read(op, [&](ValueId id) { all = all && graph.constant(id) != nullptr; });
  return all;
}

/// A matmul of an integer and a float operand takes the type of the one that is not constant, so folding either operand
/// could change its type.
bool decides_a_type(const Graph& graph, ValueId id) {
  return std::ranges::any_of(graph.readers(id), [&](const Op* reader) {
    return reader != nullptr && reader->kind == "matmul" &&
           is_float(graph.type(reader->arg("x")).dtype) != is_float(graph.type(reader->arg("y")).dtype);
  });
}

bool is_foldable(const Graph& graph, const Op& op, int64_t budget) {
  if (!op.blocks.empty() || op.outputs.empty() || ops::has_trait(op, ops::kRandom)) return false;
  // Nothing interrupts a load, so work that can grow faster than its operands is left for the call.
  if (ops::has_trait(op, ops::kCostly)) return false;
  const auto is_tensor = [&](ValueId id) {
    return graph.type(id).kind == ir::ValueKind::kTensor && graph.type(id).dtype != DType::kString;
  };
  bool foldable = std::ranges::all_of(op.outputs, is_tensor);
  ir::for_each_read(op, [&](ValueId id) {
    foldable = foldable && graph.constant(id) != nullptr && graph.constant(id)->shape.count() <= budget;
  });
  return foldable;
}

/// Folds a reshape of a dense constant without copying it, so that a weight of any size stays in its mapped file.
bool fold_reshape(Graph& graph, const Op& op) {
  // With all its operands constant, the verifier has checked the declared shape.
  if (!reads_only_constants(graph, op)) return false;
  if (op.kind != "reshape" && op.kind != "expand_dims" && op.kind != "squeeze") return false;
  const Constant* x = graph.constant(op.arg("x"));
  const ir::Type result = graph.type(op.outputs[0]);
  if (x->as<Dense>() == nullptr || !result.is_static() || result.shape.count() != x->shape.count()) return false;
  graph.fold(op.outputs[0], reinterpret(x->shared_from_this(), {x->dtype, result.shape}));
  return true;
}

bool fold_shape(Graph& graph, const Op& op) {
  if (op.kind != "shape" || !graph.type(op.arg("x")).is_static()) return false;
  const Shape shape = graph.type(op.arg("x")).shape;
  if (std::ranges::any_of(shape, [](int64_t size) { return size > INT32_MAX; })) return false;
  const std::vector<int32_t> dims(shape.begin(), shape.end());
  graph.forward(op.outputs[0], graph.add_constant(make_ints({shape.rank()}, dims)));
  return true;
}

}  // namespace

void fold_constants(Graph& graph) {
  Graph::Budget& budget = graph.budget();
  graph.for_each_op([&](const Op& op) {
    if (std::ranges::any_of(op.outputs, [&](ValueId id) { return decides_a_type(graph, id); })) return;
    if (fold_reshape(graph, op) || fold_shape(graph, op) || !is_foldable(graph, op, budget.to_make)) return;
    int64_t reads = 0;
    ir::for_each_read(op, [&](ValueId id) { reads += graph.constant(id)->shape.count(); });
    if (reads > budget.to_read) return;
    budget.to_read -= reads;
    std::vector<ops::Evaluated> results;
    try {
      results = ops::evaluate(op, graph.function(), &budget.to_make);
    } catch (const Error&) {
      return;  // The op may be in a branch that never runs. If it does run, it reports the fault then.
    }
    if (results.size() != op.outputs.size()) return;
    for (size_t i = 0; i < results.size(); ++i) {
      const ir::Type& declared = graph.type(op.outputs[i]);
      if (declared.has_rank && !fits(results[i].constant->shape, declared.shape)) return;
    }
    for (size_t i = 0; i < results.size(); ++i) graph.fold(op.outputs[i], results[i].constant);
  });
}

}  // namespace milrun::passes
