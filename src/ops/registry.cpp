#include "ops/registry.h"

#include <algorithm>
#include <unordered_map>

#include "core/made_once.h"
#include "ir/older_opset.h"

namespace milrun::ops {

#define MILRUN_FAMILY(function) Family function();
#include "ops/families.inc"
#undef MILRUN_FAMILY

namespace {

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
  if (arg.values.size() != 1 && !param.has(kVariadic)) {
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
  for (const Param& param : def.params) known.emplace_back(param.name.text);
  for (const ir::Arg& arg : op.args) {
    if (arg.name != ir::kOlderOpsetMark && std::ranges::find(known, arg.name) == known.end()) {
      fail("there is no parameter '{}'; the parameters are {}", arg.name, quoted_list(known));
    }
  }
  fail("an operand is given twice");
}

}  // namespace

std::vector<const OpDef*> all_ops() {
  std::vector<const OpDef*> ops;
  for (const Family defs : {
#define MILRUN_FAMILY(function) function(),
#include "ops/families.inc"
#undef MILRUN_FAMILY
       }) {
    for (const OpDef& def : defs) ops.push_back(&def);
  }
  return ops;
}

namespace {

std::unordered_map<std::string_view, const OpDef*> ops_by_name() {
  std::unordered_map<std::string_view, const OpDef*> by_name;
  for (const OpDef* def : all_ops()) by_name.emplace(def->name, def);
  return by_name;
}

}  // namespace

const OpDef* find_op(std::string_view name) {
  const auto& by_name = made_once<ops_by_name>();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

bool is_missing(const ir::Op& op) {
  const OpDef* def = find_op(op.kind);
  return def == nullptr || (def->since == kInternalOp && op.line != 0);
}

bool has_trait(const ir::Op& op, unsigned traits) {
  const OpDef* def = find_op(op.kind);
  return def != nullptr && def->has(traits);
}

bool has_role(const ir::Op& op, std::string_view param, unsigned roles) {
  const OpDef* def = find_op(op.kind);
  const Param* found = def != nullptr ? def->find_param(param) : nullptr;
  return found != nullptr && found->has(roles);
}

ir::ValueId operand_with_role(const ir::Op& op, unsigned roles) {
  const auto found = std::ranges::find_if(op.args, [&](const ir::Arg& arg) { return has_role(op, arg.name, roles); });
  return found == op.args.end() ? ir::kNoValue : op.arg(found->name);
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
    const ir::Arg* arg = op.find_arg(param.name.text);
    if (arg != nullptr) {
      check_operands(param, *arg, function);
      binding.operands.insert(binding.operands.end(), arg->values.begin(), arg->values.end());
      ++matched;
    }
    if ((arg == nullptr || arg->values.empty()) && !param.is_optional()) missing = &param;
    binding.starts.push_back(static_cast<int32_t>(binding.operands.size()));
  }
  if (matched != op.args.size()) fail_on_stray_operand(op, *binding.def);
  if (missing != nullptr) fail("the operand '{}' is missing", missing->name.text);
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
