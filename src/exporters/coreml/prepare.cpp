#include "exporters/coreml/prepare.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "formats/element_packer.h"
#include "importers/coreml.h"

namespace milrun::exporters::coreml {
namespace {

bool is_name_character(char c) {
  return (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_';
}

std::string as_identifier(std::string name) {
  std::ranges::replace_if(name, [](char c) { return !is_name_character(c); }, '_');
  return name.empty() || name[0] <= '9' ? "_" + name : name;
}

void check_identifier(const std::string& name) {
  if (as_identifier(name) != name) fail("'{}' cannot be a name in MIL, which allows letters, digits and '_'", name);
}

/// coremltools takes a blob as a literal operand only in a compressed constant.
void name_blobs(ir::Function& function, const ir::Op& op, const ir::Arg& arg) {
  for (const ir::ValueId id : arg.values) {
    ir::Value& value = function.values[id];
    const Dense* dense = is_literal(value) && value.constant ? value.constant->as<Dense>() : nullptr;
    if (dense != nullptr && dense->blob) value.name = fmt::format("{}_{}", label_of(op, function), arg.name);
  }
}

void prepare_ops(ir::Function& function, ir::Block& block) {
  for (ir::Op& op : block.ops) {
    if (op.kind == "custom_layer") fail("it has a custom_layer, whose settings milrun does not read");
    check_identifier(op.kind);
    if (op.kind == "resample") {
      // The compiler adds these two, and coremltools refuses them.
      for (const auto& [name, usual] : {std::pair("coordinates_format", "xy"), {"coordinates_type", "absolute"}}) {
        const Constant* value = function.constant(op.arg(name));
        const Strings* strings = value != nullptr ? value->as<Strings>() : nullptr;
        if (strings != nullptr && strings->values.size() == 1 && strings->values[0] == usual) op.remove_arg(name);
      }
    }
    std::ranges::sort(op.args, {}, &ir::Arg::name);
    for (ir::Arg& arg : op.args) {
      check_identifier(arg.name);
      if (!importers::takes_attributes(op.kind)) name_blobs(function, op, arg);
      if (!has_attribute_operands(op, function.opset) || arg.values.size() != 1) continue;
      ConstantPtr constant = function.values[arg.values[0]].constant;
      if (constant) arg.values[0] = function.add_constant(std::move(constant));
    }
    for (ir::Block& nested : op.blocks) prepare_ops(function, nested);
  }
}

/// The `identity` that the readers put in the place of `classify`.
std::vector<ir::Op>::iterator find_scores(ir::Function& function) {
  const std::vector<ir::ValueId>& results = function.body.results;
  const auto op = std::ranges::find_if(function.body.ops, [&](const ir::Op& candidate) {
    return candidate.kind == "identity" && candidate.outputs.size() == 1 &&
           function.values[candidate.outputs[0]].name == function.info.classes->scores_output &&
           std::ranges::find(results, candidate.outputs[0]) != results.end();
  });
  if (op == function.body.ops.end()) fail("the classifier does not return its probabilities");
  return op;
}

void restore_classify(ir::Function& function) {
  const Classes& classes = *function.info.classes;
  const DType dtype = classes.labels_are_integers ? DType::kInt64 : DType::kString;
  formats::ElementPacker packer(dtype);
  for (const std::string& label : classes.labels) {
    classes.labels_are_integers ? packer.add_integer(std::stoll(label)) : packer.add_string(label);
  }
  const ir::ValueId labels = function.add_constant(std::move(packer).finish({std::ssize(classes.labels)}));
  function.values[labels].type.kind = ir::ValueKind::kList;
  const ir::ValueId best = function.add_value(classes.label_output, {{dtype, {}}});

  ir::Op& op = *find_scores(function);
  op.kind = "classify";
  op.args = {{"classes", {labels}}, {"probabilities", {op.arg("x")}}};
  op.outputs.insert(op.outputs.begin(), best);
  function.body.results.insert(function.body.results.begin(), best);
}

void return_probabilities(ir::Function& function) {
  const auto op = find_scores(function);
  const ir::ValueId probabilities = op->arg("x");
  std::erase(function.body.results, op->outputs[0]);
  std::erase(function.body.results, probabilities);
  function.body.results.insert(function.body.results.begin(), probabilities);
  function.body.ops.erase(op);
}

/// The interface keeps its names. A package may use another name twice, and so may blocks.
void make_names_unique(ir::Function& function) {
  std::map<std::string, ir::ValueId> owners;
  for (const auto* interface : {&function.body.params, &function.body.results}) {
    for (const ir::ValueId id : *interface) {
      const std::string& name = function.values[id].name;
      check_identifier(name);
      if (owners.emplace(name, id).first->second != id) fail("an input and an output are both named '{}'", name);
    }
  }
  for (ir::ValueId id = 0; id < std::ssize(function.values); ++id) owners.emplace(function.values[id].name, id);
  int64_t renamed = 0;
  for (ir::ValueId id = 0; id < std::ssize(function.values); ++id) {
    ir::Value& value = function.values[id];
    if (value.constant && is_literal(value)) continue;
    const std::string stem = as_identifier(value.name);
    value.name = stem;
    while (owners.emplace(value.name, id).first->second != id) value.name = fmt::format("{}_{}", stem, ++renamed);
  }
}

using ReadCounts = std::map<ir::ValueId, int64_t>;

ReadCounts count_reads(const ir::Block& block) {
  ReadCounts counts;
  for (const ir::Op& op : block.ops) ir::for_each_read(op, [&](ir::ValueId id) { ++counts[id]; });
  for (const ir::ValueId id : block.results) ++counts[id];
  return counts;
}

/// Defines each constant before its first reader, in the innermost block that holds all its readers.
/// `undefined` has the number of reads of those that are still to be defined.
void define_constants(ir::Block& block, ReadCounts& undefined) {
  const auto define = [&](const std::set<ir::ValueId>& ids) {
    for (const ir::ValueId id : ids) {
      if (undefined.erase(id) > 0) block.ops.push_back({.kind = "const", .outputs = {id}});
    }
  };
  for (ir::Op& op : std::exchange(block.ops, {})) {
    std::set<ir::ValueId> needed;
    for (const ir::Arg& arg : op.args) needed.insert(arg.values.begin(), arg.values.end());
    for (const ir::Block& nested : op.blocks) {
      for (const auto& [id, count] : count_reads(nested)) {
        if (undefined.contains(id) && count < undefined[id]) needed.insert(id);
      }
    }
    define(needed);
    for (ir::Block& nested : op.blocks) define_constants(nested, undefined);
    block.ops.push_back(std::move(op));
  }
  define({block.results.begin(), block.results.end()});
}

}  // namespace

ir::Function prepare_for_writing(ir::Function function, ClassifierForm classifier) {
  check_identifier(function.info.name);
  prepare_ops(function, function.body);
  if (function.info.classes && classifier == ClassifierForm::kClassifyOp) restore_classify(function);
  make_names_unique(function);
  if (function.info.classes && classifier == ClassifierForm::kProbabilities) return_probabilities(function);
  ReadCounts constants = count_reads(function.body);
  std::erase_if(constants, [&](const auto& entry) {
    return !function.values[entry.first].constant || is_literal(function.values[entry.first]);
  });
  define_constants(function.body, constants);
  return function;
}

bool has_attribute_operands(const ir::Op& op, int opset) {
  // iOS 18 has a cast of its own, and uses two more of the names again, for ops without a `shape`.
  return op.kind == "constexpr_affine_dequantize" || (op.kind == "constexpr_cast" && opset < 18) ||
         (importers::takes_attributes(op.kind) && op.find_arg("shape") != nullptr);
}

std::string label_of(const ir::Op& op, const ir::Function& function) {
  if (!op.outputs.empty()) return function.values[op.outputs[0]].name;
  const ir::ValueId data = op.arg("data");
  return data == ir::kNoValue ? op.kind : fmt::format("{}_{}", function.values[data].name, op.kind);
}

std::uint64_t element_bits(const Constant& constant, int64_t index) {
  const int width = bits_of(constant.dtype);
  const int64_t first = index * width;
  std::uint64_t bits = 0;
  std::memcpy(&bits, &constant.as<Dense>()->bytes[first / 8], ceil_div(first % 8 + width, 8));
  bits = bits >> (first % 8) << (64 - width);
  return is_signed_integer(constant.dtype) ? static_cast<int64_t>(bits) >> (64 - width) : bits >> (64 - width);
}

}  // namespace milrun::exporters::coreml
