// repair_types: corrects the shapes that converters are known to declare wrongly, so that the verifier accepts them and
// the other passes can rely on them. Any other fault is left for the verifier to report.
//
// - coremltools gives `select` the shape of its two choices, even if the condition is larger, and infers all later
//   shapes from that. The pass broadcasts the condition in, and infers the shapes downstream again.
// - ONNX Runtime's writer declares a scalar result as [1]. The pass adds an `expand_dims` that makes this true.
#include <algorithm>
#include <optional>
#include <unordered_map>

#include "ops/evaluate.h"
#include "ops/registry.h"
#include "passes/function_passes.h"

namespace milrun::passes {
namespace {

using ir::ValueId;

/// A shape rule runs twice, with each of these in place of the unknown sizes, to see which sizes of the result vary.
/// They have many factors, so that reshapes and strides divide them.
constexpr int64_t kSomeSize = 840;
constexpr int64_t kOtherSize = 2520;

/// As `broadcast`, for declared shapes. Sizes that clash are left as in `declared`.
Shape grown(Shape declared, const Shape& operand) {
  while (declared.rank() < operand.rank()) declared.insert(0, 1);
  for (int axis = 0, at = declared.rank() - operand.rank(); axis < operand.rank(); ++axis, ++at) {
    if (declared[at] == 1) declared[at] = operand[axis];
  }
  return declared;
}

class Repairer {
 public:
  explicit Repairer(ir::Function& function) : function_(function), is_repaired_(function.values.size()) {}

  void repair(ir::Block& block) {
    std::vector<ir::Op> ops;
    ops.reserve(block.ops.size());
    for (ir::Op& given : block.ops) {
      ir::Op& op = ops.emplace_back(std::move(given));
      if (!op.blocks.empty()) {
        repair_blocks(op);
        continue;
      }
      read_true_scalars(op);
      if (op.kind == "select" || reads_repaired(op)) infer_again(op);
      if (std::optional<ir::Op> reshape = reshape_scalar(op)) ops.push_back(std::move(*reshape));
    }
    block.ops = std::move(ops);
  }

 private:
  bool is_repaired(ValueId id) const { return id < std::ssize(is_repaired_) && is_repaired_[id] != 0; }

  bool reads_repaired(const ir::Op& op) const {
    bool found = false;
    if (has_repairs_) ir::for_each_read(op, [&](ValueId id) { found = found || is_repaired(id); });
    return found;
  }

  /// With no shape, the value has no declared rank either.
  void declare(ValueId id, const std::optional<Shape>& shape) {
    ir::Type& type = function_.values[id].type;
    if (type.kind != ir::ValueKind::kTensor || !type.has_rank || shape == type.shape) return;
    type.has_rank = shape.has_value();
    type.shape = shape.value_or(Shape());
    is_repaired_[id] = 1;
    has_repairs_ = true;
  }

  void pass_on(std::span<const ValueId> from, std::span<const ValueId> to) {
    for (size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
      if (is_repaired(from[i])) declare(to[i], std::nullopt);
    }
  }

  void repair_blocks(ir::Op& op) {
    const ir::Arg* variables = op.find_arg("loop_vars");
    for (ir::Block& block : op.blocks) {
      if (variables != nullptr) pass_on(variables->values, block.params);
      repair(block);
      if (variables == nullptr || &block == &op.blocks.back()) pass_on(block.results, op.outputs);
    }
  }

  /// The types of the op's results if each unknown size is `unknown_size`. Empty if they cannot be inferred.
  ops::Types results_with(const ir::Op& op, int64_t unknown_size) const {
    try {
      const ops::Binding binding = ops::bind(op, function_);
      if (!std::ranges::all_of(binding.operands, [&](ValueId id) { return function_.type(id).has_rank; })) return {};
      ops::Types types = ops::infer_declared(binding, function_, unknown_size).value_or(ops::Types());
      if (types.size() == op.outputs.size()) return types;
    } catch (const Error&) {
      return {};
    }
    return {};
  }

  void infer_again(const ir::Op& op) {
    if (ops::find_op(op.kind)->lower != nullptr && op.outputs.size() == 1) return broadcast_again(op);
    const ops::Types some = results_with(op, kSomeSize);
    const ops::Types other = results_with(op, kOtherSize);
    bool is_static = true;
    ir::for_each_read(op, [&](ValueId id) { is_static = is_static && function_.type(id).is_static(); });
    for (size_t i = 0; i < op.outputs.size(); ++i) {
      if (some.empty() || other.empty() || some[i].shape.rank() != other[i].shape.rank()) {
        declare(op.outputs[i], std::nullopt);
        continue;
      }
      // Both trial sizes can give the same size by chance, as when a slice clamps them. So a size counts as fixed only
      // if the converter has declared it too.
      const Shape& declared = function_.type(op.outputs[i]).shape;
      Shape shape = some[i].shape;
      for (int axis = 0; axis < shape.rank() && !is_static; ++axis) {
        if (declared.rank() != shape.rank() || shape[axis] != other[i].shape[axis] || shape[axis] != declared[axis])
          shape[axis] = kUnknownDim;
      }
      declare(op.outputs[i], shape);
    }
  }

  void broadcast_again(const ir::Op& op) {
    Shape shape = function_.type(op.outputs[0]).shape;
    for (const ir::Arg& arg : op.args) {
      for (const ValueId id : arg.values) {
        if (arg.name != "cond" && !is_repaired(id)) continue;
        if (is_repaired(id) && !function_.type(id).has_rank) return declare(op.outputs[0], std::nullopt);
        shape = grown(shape, function_.type(id).shape);
      }
    }
    declare(op.outputs[0], shape);
  }

  /// A reader of a scalar that is declared as [1] may expect either shape. This gives it the true scalars if that is
  /// the only way in which its result gets the declared rank.
  void read_true_scalars(ir::Op& op) {
    if (scalars_.empty() || op.outputs.empty()) return;
    ir::Op other = op;
    bool is_other = false;
    for (ir::Arg& arg : other.args) {
      for (ValueId& id : arg.values) {
        const auto found = scalars_.find(id);
        if (found == scalars_.end()) continue;
        id = found->second;
        is_other = true;
      }
    }
    const auto has_declared_rank = [&](const ir::Op& candidate) {
      const ops::Types types = results_with(candidate, kSomeSize);
      return !types.empty() && types[0].shape.rank() == function_.type(op.outputs[0]).shape.rank();
    };
    if (is_other && !has_declared_rank(op) && has_declared_rank(other)) op = std::move(other);
  }

  /// If the op gives a scalar that is declared as [1], makes it give a new value, and returns the op that adds the
  /// axis.
  std::optional<ir::Op> reshape_scalar(ir::Op& op) {
    if (op.outputs.size() != 1) return std::nullopt;
    ir::Value value = function_.values[op.outputs[0]];
    if (value.type.kind != ir::ValueKind::kTensor || value.type.shape != Shape{1}) return std::nullopt;
    const ops::Types types = results_with(op, kSomeSize);
    if (types.empty() || types[0].shape.rank() != 0) return std::nullopt;
    value.type.shape = {};
    const ValueId scalar = function_.add_value(value.name, value.type);
    scalars_[op.outputs[0]] = scalar;
    constexpr int32_t kFirstAxis[] = {0};
    return ir::Op{.kind = "expand_dims",
                  .args = {{"x", {scalar}}, {"axes", {function_.add_constant(make_ints({1}, kFirstAxis))}}},
                  .outputs = {std::exchange(op.outputs[0], scalar)},
                  .line = op.line};
  }

  ir::Function& function_;
  std::vector<char> is_repaired_;
  bool has_repairs_ = false;
  std::unordered_map<ValueId, ValueId> scalars_;  ///< By the value that is declared [1].
};

}  // namespace

void repair_types(ir::Function& function) { Repairer(function).repair(function.body); }

}  // namespace milrun::passes
