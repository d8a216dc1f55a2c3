// The passes that only one precision needs: the first for `auto`, and the second for `fp16`.
#include <algorithm>
#include <set>

#include "ops/registry.h"
#include "passes/exactness.h"
#include "passes/function_passes.h"
#include "passes/graph.h"
#include "passes/value_graph.h"

namespace milrun::passes {

// keep_input_matmuls_fp32: declares fp32 the first matmuls of a program, where their small results matter as much as
// their large ones. That keeps them off the int16 method.
//
// The error of an integer matmul is about the same for all results, so small ones lose their digits. Deep in a network,
// fp16 loses them too, since its operands are rounded. But a matmul on an input has little or no rounding before it, so
// fp16 gives even its smallest results three digits. The difference shows once the results meet a logarithm, a root or
// a division, as the bins of a spectrum do, or a function that saturates for the large ones.

namespace {

/// How much rounding fp16 would have done on the way to a value, from least to most.
enum class Origin : std::uint8_t {
  kCopied,    ///< Its elements are those of constants and fp16 inputs.
  kComputed,  ///< Element-wise ops or casts have rounded it, so each element has a small relative error.
  kMixed,     ///< A matmul or a reduction has summed rounded values, so small elements can have large errors.
};

std::vector<Origin> origins_of(const ir::Function& function, const ValueGraph& graph) {
  std::vector<Origin> origins(function.values.size(), Origin::kCopied);
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    for (const ValueId id : op.outputs) {
      if (!is_float(function.type(id).dtype)) continue;
      const Derivation derivation = graph.derivation(id);
      origins[id] = derivation > Derivation::kElementwise    ? Origin::kMixed
                    : derivation == Derivation::kElementwise ? Origin::kComputed
                                                             : Origin::kCopied;
      for (const ValueId source : graph.sources(id)) origins[id] = std::max(origins[id], origins[source]);
    }
  });
  return origins;
}

/// The operand in which a small absolute error near zero gives a large error in the result, or kNoValue.
ValueId magnified_operand(const ir::Op& op) {
  if (is_one_of(op, {"l2_norm", "pow"})) return op.arg("x");
  // The matmuls before a decision, such as `mod`, are left to round_decisions.
  if (ops::has_trait(op, ops::kDecision)) return ir::kNoValue;
  return ops::operand_with_role(op, ops::kDivisor | ops::kLogArgument | ops::kRadicand);
}

bool is_nonlinear(const ir::Op& op) {
  return ops::find_op(op.kind)->lower != nullptr && !is_one_of(op, {"add", "cast", "mul", "select", "sub"});
}

class MatmulWidener {
 public:
  explicit MatmulWidener(ir::Function& function)
      : function_(function), graph_(function), origins_(origins_of(function, graph_)) {}

  /// Walks upstream from `roots`, through ops whose derivation is at most `widest` and through at most
  /// `matmuls_between` matmuls. Declares fp32 each matmul that it reaches whose operands have an origin of at most
  /// `most`.
  void widen_before(const std::vector<ValueId>& roots, Derivation widest, int matmuls_between, Origin most) {
    std::vector<std::pair<ValueId, int>> waiting;
    waiting.reserve(roots.size());
    for (const ValueId id : roots) waiting.emplace_back(id, matmuls_between);
    std::set<std::pair<ValueId, int>> seen;
    while (!waiting.empty()) {
      auto [id, matmuls] = waiting.back();
      waiting.pop_back();
      if (origins_[id] != Origin::kMixed || !seen.emplace(id, matmuls).second) continue;
      const std::vector<ValueId> sources = graph_.sources(id);
      if (graph_.derivation(id) == Derivation::kMatmul) {
        DType& dtype = function_.values[id].type.dtype;
        const bool is_first = std::ranges::all_of(sources, [&](ValueId source) { return origins_[source] <= most; });
        if (is_first && dtype == DType::kFp16) dtype = DType::kFp32;
        if (--matmuls < 0) continue;
      } else if (graph_.derivation(id) > widest) {
        continue;
      }
      for (const ValueId source : sources) waiting.emplace_back(source, matmuls);
    }
  }

 private:
  ir::Function& function_;
  ValueGraph graph_;
  std::vector<Origin> origins_;
};

}  // namespace

void keep_input_matmuls_fp32(ir::Function& function) {
  std::vector<ValueId> magnified;
  std::vector<ValueId> nonlinear_operands;
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    if (const ValueId id = magnified_operand(op); id != ir::kNoValue) magnified.push_back(id);
    if (is_nonlinear(op)) std::ranges::copy(float_operands(op, function), std::back_inserter(nonlinear_operands));
  });
  MatmulWidener widener(function);
  // A filter bank may lie between a Fourier transform and its logarithm.
  widener.widen_before(magnified, Derivation::kReduction, 1, Origin::kComputed);
  widener.widen_before(nonlinear_operands, Derivation::kElementwise, 0, Origin::kCopied);
}

// round_dequantized: op(quantized weight) -> op(decode(quantized weight)), in fp16 mode. Kernels dequantize in fp32 as
// they read, while the program declares the dequantized weights as fp16. As the result of a step of their own, they are
// rounded like any other. A GPU's matmuls round a weight as they read it, so that it takes no memory for its elements.

namespace {

/// The operand of a matmul or a convolution that a GPU reads in its stored form, if it is a constant.
std::string_view stored_factor(const Graph& graph, const Op& op) {
  if (op.kind == "matmul") return graph.constant(op.arg("y")) != nullptr ? "y" : "x";
  return ops::has_trait(op, ops::kMatmul) ? "weight" : "";
}

}  // namespace

void round_dequantized(ir::Function& function, std::string_view source, bool is_for_gpu) {
  Graph::edit_blocks(function, source, [&](Graph& graph) {
    graph.for_each_op([&](const Op& op) {
      // A gather's result is rounded anyway, so its table need not be decoded.
      if (ops::has_trait(op, ops::kGather)) return;
      std::vector<ir::Arg> args = op.args;
      bool changed = false;
      for (ir::Arg& arg : args) {
        if (is_for_gpu && arg.name == stored_factor(graph, op)) continue;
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
