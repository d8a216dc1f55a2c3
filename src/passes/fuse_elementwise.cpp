// fuse_elementwise: a chain of element-wise ops -> one `fused_elementwise` op, so that the values between them never
// leave the L1 cache. A chain is any connected group of such ops in which only the last result is read from outside.
// The new op carries the chain as a list of instructions, which the kernel interprets one tile at a time.
#include <algorithm>
#include <numeric>

#include "ops/elementwise.h"
#include "ops/registry.h"
#include "passes/graph.h"

namespace milrun::passes {
namespace {

/// For a result this small, doing a broadcast operand's work over and over costs less than a step of its own.
constexpr int64_t kTinyResult = 256;

/// Lowers ops to one list of instructions.
class ChainLowering {
 public:
  /// `chain` is in the order the ops run.
  ChainLowering(const Graph& graph, std::span<const Op* const> chain) {
    std::vector<ops::Binding> bindings;
    for (const Op* op : chain) {
      for (ValueId& id : bindings.emplace_back(ops::bind(*op, graph.function())).operands) id = place(id);
      place(op->outputs[0]);
    }
    for (const ValueId id : ids_) table_.push_back(ops::operand_of(graph.function().values[id]));
    ops::Term last;
    for (size_t i = 0; i < chain.size(); ++i) {
      last = bindings[i].def->lower(ops::Call(bindings[i], table_.data(), {}), lowering_);
      lowering_.define(table_[place(chain[i]->outputs[0])], last);
    }
    lowering_.finish(last);
  }

  const ops::Lowering& lowering() const { return lowering_; }
  ValueId value_of(const kernels::ElementwiseInput& input) const {
    return ids_[static_cast<const ops::Operand*>(input.tensor) - table_.data()];
  }

 private:
  ValueId place(ValueId id) {
    const auto position = std::ranges::find(ids_, id) - ids_.begin();
    if (position == std::ssize(ids_)) ids_.push_back(id);
    return static_cast<ValueId>(position);
  }

  std::vector<ValueId> ids_;
  std::vector<ops::Operand> table_;
  ops::Lowering lowering_;
};

/// Whether the op is element-wise, with known ranks and with constants for its settings.
bool is_fusable(const Graph& graph, const Op& op) {
  const ops::OpDef& def = *ops::find_op(op.kind);
  if (def.lower == nullptr || op.outputs.size() != 1 || !graph.type(op.outputs[0]).has_rank) return false;
  return std::ranges::all_of(def.params, [&](const ops::Param& param) {
    const ValueId id = op.arg(param.name.text);
    return id == kNoValue || graph.constant(id) != nullptr ||
           ((param.flags & ops::kStrided) != 0 && graph.type(id).has_rank);
  });
}

/// Whether a fused kernel for `result` would work out each element of `part` several times. Unknown sizes are taken to
/// be equal, which at worst costs time.
bool is_repeated(const Shape& part, const Shape& result) {
  if (result.is_static() && result.count() <= kTinyResult) return false;
  const int skipped = result.rank() - part.rank();
  for (int axis = 0; axis < result.rank(); ++axis) {
    if (result[axis] != 1 && (axis < skipped || part[axis - skipped] == 1)) return true;
  }
  return false;
}

/// The longest chain that ends in `last` and is sure to fit one fused kernel.
std::vector<const Op*> find_chain(const Graph& graph, const Op& last) {
  std::vector<const Op*> chain;
  size_t instructions = 0;
  size_t inputs = 1;
  const auto try_add = [&](const Op* op) {
    const ChainLowering alone(graph, {&op, 1});
    // A kernel with an fp16 result uses cheaper approximations of some functions, which an fp32 op must not get.
    const auto is_fp16 = [&](const Op& member) { return graph.type(member.outputs[0]).dtype == DType::kFp16; };
    if (is_fp16(last) && !is_fp16(*op) &&
        std::ranges::any_of(alone.lowering().instructions(), kernels::has_fp16_form, &kernels::Instruction::opcode))
      return;
    // The op's result stops being an input of the kernel, and its operands become inputs.
    const size_t more_inputs = inputs - 1 + alone.lowering().inputs().size();
    if (instructions + alone.lowering().instructions().size() > kernels::kMaxInstructions ||
        more_inputs > kernels::kMaxInputs)
      return;
    instructions += alone.lowering().instructions().size();
    inputs = more_inputs;
    chain.push_back(op);
  };
  const auto is_member = [&](const Op* op) { return std::ranges::find(chain, op) != chain.end(); };
  try_add(&last);
  // An op joins only after all its readers, so the reversed list is in a valid order.
  for (size_t next = 0; next < chain.size(); ++next) {  // NOLINT(modernize-loop-convert): the list grows
    ir::for_each_read(*chain[next], [&](ValueId id) {
      const Op* op = graph.producer(id);
      if (op != nullptr && !is_member(op) && is_fusable(graph, *op) &&
          std::ranges::all_of(graph.readers(id), is_member) &&
          !is_repeated(graph.type(id).shape, graph.type(last.outputs[0]).shape)) {
        try_add(op);
      }
    });
  }
  std::ranges::reverse(chain);
  return chain;
}

void replace_chain(Graph& graph, std::span<const Op* const> chain) {
  const ChainLowering lowered(graph, chain);
  const ops::Lowering& lowering = lowered.lowering();
  std::vector<ValueId> inputs;
  std::vector<int32_t> trailing_axes;
  for (const kernels::ElementwiseInput& input : lowering.inputs()) {
    inputs.push_back(lowered.value_of(input));
    trailing_axes.push_back(input.trailing_axes);
  }
  if (inputs.empty()) return;
  const auto add_ints = [&](std::span<const int32_t> values) {
    return graph.add_constant(make_ints({std::ssize(values)}, values));
  };
  const std::span instructions(reinterpret_cast<const int32_t*>(lowering.instructions().data()),
                               lowering.instructions().size_bytes() / sizeof(int32_t));
  const auto dtype = static_cast<int32_t>(graph.type(chain.back()->outputs[0]).dtype);
  graph.replace(*chain.back(), "fused_elementwise",
                {{"inputs", inputs},
                 {"trailing_axes", {add_ints(trailing_axes)}},
                 {"instructions", {add_ints(instructions)}},
                 {"rank", {graph.add_constant(make_int(lowering.rank()))}},
                 {"dtype", {graph.add_constant(make_int(dtype))}}});
}

}  // namespace

void fuse_elementwise(Graph& graph) {
  graph.for_each_op_backwards([&](const Op& op) {
    if (!is_fusable(graph, op)) return;
    const std::vector<const Op*> chain = find_chain(graph, op);
    if (chain.size() > 1) replace_chain(graph, chain);
  });
}

}  // namespace milrun::passes
