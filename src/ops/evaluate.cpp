#include "ops/evaluate.h"

#include <algorithm>
#include <numeric>

#include "core/buffer.h"
#include "kernels/copy.h"
#include "kernels/decode.h"
#include "ops/registry.h"

namespace milrun::ops {
namespace {

/// An op's operands in a table of their own, so that the work does not grow with the size of the function.
struct Isolated {
  Binding binding;
  std::vector<Operand> table;
};

Isolated isolate(const Binding& binding, FunctionRef<Operand(ir::ValueId)> operand) {
  Isolated isolated{binding};
  for (const ir::ValueId id : binding.operands) isolated.table.push_back(operand(id));
  std::iota(isolated.binding.operands.begin(), isolated.binding.operands.end(), 0);
  return isolated;
}

/// Gives elements to the constants that the op does not read in stored form. They last as long as the result.
std::vector<Buffer> decode_operands(Isolated& op) {
  std::vector<Buffer> buffers;
  const auto params = op.binding.def->params;
  for (size_t param = 0; param < params.size(); ++param) {
    if (params[param].has(kStored | kShapeOnly)) continue;
    for (const ir::ValueId id : op.binding.operands_of(param)) {
      Operand& operand = op.table[id];
      if (operand.data != nullptr || operand.constant == nullptr || operand.dtype == DType::kString) continue;
      operand.data = buffers.emplace_back(checked_mul(operand.count(), sizeof(Word))).data();
      kernels::decode(*operand.constant, 0, operand.count(), operand.data);
    }
  }
  return buffers;
}

}  // namespace

std::optional<Types> infer_declared(const Binding& binding, const ir::Function& function, int64_t unknown_size) {
  const Isolated op = isolate(binding, [&](ir::ValueId id) {
    ir::Value value{.type = function.type(id), .constant = function.values[id].constant};
    std::ranges::replace(value.type.shape, kUnknownDim, unknown_size);
    return operand_of(value);
  });
  const Call call(op.binding, op.table.data(), {});
  if (binding.def->infer == nullptr || !call.can_infer()) return std::nullopt;
  return binding.def->infer(call);
}

bool is_same_sort(DType a, DType b) {
  return a == b || (is_float(a) && is_float(b)) || (is_integer(a) && is_integer(b));
}

void check_result_count(size_t given, size_t declared) {
  if (given != declared) fail("it gives {} results, and the program declares {}", given, declared);
}

void check_result(const TensorType& result, const ir::Value& declared) {
  if (is_same_sort(result.dtype, declared.type.dtype) &&
      (!declared.type.has_rank || fits(result.shape, declared.type.shape)))
    return;
  fail("it gives {}, and the program declares '{}' as {}", to_string(ir::Type{result}), declared.name,
       to_string(declared.type));
}

Constants evaluate(const Binding& binding, std::span<const Operand> table, const Types& types) {
  Isolated op = isolate(binding, [&](ir::ValueId id) { return table[id]; });
  const std::vector<Buffer> decoded = decode_operands(op);

  Constants results;
  std::vector<TensorRef> targets;
  std::vector<ir::ValueId> ids;
  bool is_empty = true;
  for (const TensorType& type : types) {
    const size_t bytes = checked_mul(type.shape.count(), sizeof(Word));
    const auto buffer = std::make_shared<Buffer>(bytes);
    const DType word_type = is_float(type.dtype) ? DType::kFp32 : DType::kInt32;
    results.push_back(make_stored({word_type, type.shape}, Dense{{buffer->data(), bytes}, buffer}));
    targets.push_back(TensorRef::dense(type.dtype, type.shape, buffer->data()));
    ids.push_back(static_cast<ir::ValueId>(op.table.size()));
    op.table.push_back({targets.back()});
    is_empty = is_empty && bytes == 0;
  }
  if (is_empty) return results;

  const Call call(op.binding, op.table.data(), {});
  const Outputs outputs(op.table.data(), ids);
  if (binding.def->view != nullptr && binding.def->view(call, outputs)) {
    for (size_t i = 0; i < outputs.size(); ++i) kernels::copy({}, outputs[i], targets[i]);
  } else {
    binding.def->run(call, outputs);
  }
  return results;
}

std::vector<Evaluated> evaluate(const ir::Op& op, const ir::Function& function, int64_t* budget) {
  const Isolated isolated =
      isolate(bind(op, function), [&](ir::ValueId id) { return operand_of(function.values[id]); });
  for (const ir::Arg& arg : op.args) {
    for (const ir::ValueId id : arg.values) {
      if (function.constant(id) == nullptr) fail("'{}' must be a constant", arg.name);
    }
  }
  const Call call(isolated.binding, isolated.table.data(), {});
  std::vector<Evaluated> results;
  if (const auto fold_constexpr = isolated.binding.def->fold_constexpr) {
    for (const ConstantPtr& constant : fold_constexpr(call)) results.push_back({constant->dtype, constant});
    return results;
  }
  const Types types = isolated.binding.def->infer(call);
  int64_t elements = 0;
  for (const TensorType& type : types) elements = checked_add(elements, type.shape.count());
  if (budget != nullptr) {
    if (elements > *budget) return results;
    *budget -= elements;
  }
  const Constants constants = evaluate(isolated.binding, isolated.table, types);
  for (size_t i = 0; i < types.size(); ++i) results.push_back({types[i].dtype, constants[i]});
  return results;
}

}  // namespace milrun::ops
