#include "ir/program.h"

#include <algorithm>

namespace milrun::ir {

const Arg* Op::find_arg(std::string_view name) const {
  const auto found = std::ranges::find(args, name, &Arg::name);
  return found == args.end() ? nullptr : &*found;
}

ValueId Op::arg(std::string_view name) const {
  const Arg* found = find_arg(name);
  return found == nullptr || found->values.empty() ? kNoValue : found->values.front();
}

void Op::set_arg(std::string_view name, ValueId value) {
  remove_arg(name);
  args.push_back({std::string(name), {value}});
}

void Op::remove_arg(std::string_view name) {
  std::erase_if(args, [&](const Arg& arg) { return arg.name == name; });
}

ValueId Function::add_value(std::string name, const Type& type) {
  values.push_back({std::move(name), type, nullptr});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Function::add_constant(ConstantPtr constant) {
  const ValueId id = add_value("", Type{*constant});
  values[id].constant = std::move(constant);
  return id;
}

void for_each_alias(const Op& op, FunctionRef<void(ValueId alias, ValueId value)> visit) {
  const auto equate = [&](const std::vector<ValueId>& aliases, const std::vector<ValueId>& values) {
    for (size_t i = 0; i < aliases.size(); ++i) visit(aliases[i], values[i]);
  };
  if (op.kind == "cond") {
    for (const Block& branch : op.blocks) equate(op.outputs, branch.results);
    return;
  }
  for (const auto* aliases : {&op.blocks[0].params, &op.blocks[1].params, &op.outputs}) {
    equate(*aliases, op.find_arg("loop_vars")->values);
    equate(*aliases, op.blocks[1].results);
  }
}

bool is_one_of(const Op& op, std::initializer_list<std::string_view> kinds) {
  return std::ranges::find(kinds, op.kind) != kinds.end();
}

void for_each_op(const Block& block, FunctionRef<void(const Op&)> visit) {
  for (const Op& op : block.ops) {
    visit(op);
    for (const Block& nested : op.blocks) for_each_op(nested, visit);
  }
}

void for_each_read(const Op& op, FunctionRef<void(ValueId)> visit) {
  for (const Arg& arg : op.args) std::ranges::for_each(arg.values, visit);
  for (const Block& block : op.blocks) {
    for (const Op& nested : block.ops) for_each_read(nested, visit);
    std::ranges::for_each(block.results, visit);
  }
}

std::string to_string(const Type& type) {
  std::string tensor =
      fmt::format("tensor<{}, {}>", to_string(type.dtype), type.has_rank ? to_string(type.shape) : "*");
  if (type.kind == ValueKind::kTensor) return tensor;
  return fmt::format("{}<{}>", type.kind == ValueKind::kState ? "state" : "list", tensor);
}

std::string place_of(const Op& op, const Function& function, std::string_view source) {
  std::string place(source);
  if (op.line > 0) place += fmt::format(":{}", op.line);
  place += fmt::format(": {}", op.kind);
  if (!op.outputs.empty()) place += fmt::format(" '{}'", function.values[op.outputs.front()].name);
  return place;
}

}  // namespace milrun::ir
