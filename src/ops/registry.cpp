#include "ops/registry.h"

#include <algorithm>
#include <unordered_map>

#include "ir/older_opset.h"

namespace milrun::ops {

#define MILRUN_FAMILY(function) Family function();
#include "ops/families.inc"
#undef MILRUN_FAMILY

namespace {

const std::unordered_map<std::string_view, const OpDef*>& all_ops() {
  static const auto kOps = [] {
    std::unordered_map<std::string_view, const OpDef*> ops;
    for (const Family defs : {
#define MILRUN_FAMILY(function) function(),
#include "ops/families.inc"
#undef MILRUN_FAMILY
         }) {
      for (const OpDef& def : defs) ops.emplace(def.name, &def);
    }
    return ops;
  }();
  return kOps;
}

unsigned kind_of(const ir::Type& type) {
  if (type.kind == ir::ValueKind::kState) return kState;
  if (type.kind == ir::ValueKind::kList) return kList;
  if (type.dtype == DType::kString) return kString;
  if (type.dtype == DType::kBool) return kBool;
  return is_float(type.dtype) ? kFloat : kInt;
}

std::string describe_kinds(unsigned flags) {
  std::string text;
  for (const auto& [flag, name] : {std::pair{kFloat, "floats"},
                                   {kInt, "integers"},
                                   {kBool, "booleans"},
                                   {kString, "a string"},
                                   {kList, "a list"},
                                   {kState, "a state"}}) {
    if ((flags & flag) != 0) text += fmt::format("{}{}", text.empty() ? "" : " or ", name);
  }
  return text;
}

void check_operands(const Param& param, const ir::Arg& arg, const ir::Function& function) {
  if (arg.values.size() != 1 && (param.flags & kVariadic) == 0) {
    fail("'{}' has {} values; expected one", arg.name, arg.values.size());
  }
  for (const ir::ValueId id : arg.values) {
    if ((kind_of(function.type(id)) & param.flags) == 0) {
      fail("'{}' is {}; expected {}", arg.name, to_string(function.type(id)), describe_kinds(param.flags));
    }
  }
}

[[noreturn]] void fail_on_stray_operand(const ir::Op& op, const OpDef& def) {
  std::vector<std::string> known;
  for (const Param& param : def.params) known.emplace_back(param.key.text);
  for (const ir::Arg& arg : op.args) {
    if (arg.name != ir::kOlderOpsetMark && std::ranges::find(known, arg.name) == known.end()) {
      fail("there is no parameter '{}'; the parameters are {}", arg.name, quoted_list(known));
    }
  }
  fail("an operand is given twice");
}

}  // namespace

const OpDef* find_op(std::string_view name) {
  const auto found = all_ops().find(name);
  return found == all_ops().end() ? nullptr : found->second;
}

Binding bind(const ir::Op& op, const ir::Function& function) {
  Binding binding{find_op(op.kind), function.opset};
  if (binding.def == nullptr) fail("milrun lacks this op");
  binding.operands.reserve(op.args.size());
  binding.starts.reserve(binding.def->params.size() + 1);
  binding.starts.push_back(0);
  size_t matched = 0;
  if (op.find_arg(ir::kOlderOpsetMark) != nullptr) {
    binding.opset = ir::kRevisedOpset - 1;
    ++matched;
  }
  const Param* missing = nullptr;
  for (const Param& param : binding.def->params) {
    const ir::Arg* arg = op.find_arg(param.key.text);
    if (arg != nullptr) {
      check_operands(param, *arg, function);
      binding.operands.insert(binding.operands.end(), arg->values.begin(), arg->values.end());
      ++matched;
    }
    if ((arg == nullptr || arg->values.empty()) && (param.flags & kOptional) == 0) missing = &param;
    binding.starts.push_back(static_cast<int32_t>(binding.operands.size()));
  }
  if (matched != op.args.size()) fail_on_stray_operand(op, *binding.def);
  if (missing != nullptr) fail("the operand '{}' is missing", missing->key.text);
  return binding;
}

Operand operand_of(const ir::Value& value) {
  Operand operand;
  operand.dtype = value.type.dtype;
  operand.shape = value.constant ? value.constant->shape : value.type.shape;
  operand.strides = dense_strides(operand.shape);
  operand.constant = value.constant.get();
  return operand;
}

}  // namespace milrun::ops
