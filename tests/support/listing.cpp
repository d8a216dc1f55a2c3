#include "support/listing.h"

#include <algorithm>

#include "core/mapped_file.h"

namespace milrun::test {
namespace {

std::string text_of(const ir::Value& value) {
  std::string text = to_string(value.type) + value.name;
  if (!value.constant) return text;
  if (const auto* strings = value.constant->as<Strings>()) return text + quoted_list(strings->values);
  const Dense& dense = *value.constant->as<Dense>();
  return text + (dense.blob ? std::to_string(dense.blob->offset) : std::string(milrun::text_of(dense.bytes)));
}

std::string text_of(const Feature& feature) {
  std::string text =
      fmt::format("{} {} {} {} {} {}", feature.name, feature.description, to_string(feature.dtype),
                  to_string(feature.shape), static_cast<int>(feature.color), feature.default_value.value_or(-1));
  for (const DimRange& range : feature.ranges) text += fmt::format(" {}..{}", range.low, range.high);
  for (const std::vector<int64_t>& shape : feature.enumerated_shapes) text += to_string(shape);
  return text;
}

}  // namespace

std::vector<std::string> listing(const ir::Function& function) {
  std::vector<std::string> lines{function.info.name + " " + function.info.opset};
  if (const std::optional<Classes>& classes = function.info.classes) {
    lines.push_back(fmt::format("{} {} {} {}", classes->label_output, classes->scores_output,
                                classes->labels_are_integers, quoted_list(classes->labels)));
  }
  for (const auto* features : {&function.info.inputs, &function.info.outputs, &function.info.states}) {
    for (const Feature& feature : *features) lines.push_back(text_of(feature));
  }
  ir::for_each_op(function.body, [&](const ir::Op& op) {
    std::string& line = lines.emplace_back(op.kind);
    for (const ir::ValueId id : op.outputs) line += " " + text_of(function.values[id]);
    for (const ir::Block& block : op.blocks) {
      line += fmt::format(" block of {}", block.ops.size());
      for (const ir::ValueId id : block.params) line += " from " + text_of(function.values[id]);
      for (const ir::ValueId id : block.results) line += " to " + text_of(function.values[id]);
    }
    std::vector<ir::Arg> args = op.args;
    std::ranges::sort(args, {}, &ir::Arg::name);
    for (const ir::Arg& arg : args) {
      for (const ir::ValueId id : arg.values) line += " " + arg.name + "=" + text_of(function.values[id]);
    }
  });
  return lines;
}

}  // namespace milrun::test
