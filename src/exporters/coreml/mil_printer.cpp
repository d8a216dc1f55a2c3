#include "exporters/coreml/mil_printer.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <cmath>
#include <functional>
#include <vector>

#include "core/half.h"
#include "core/place.h"

namespace milrun::exporters::coreml {
namespace {

constexpr int64_t kFirstWithBareScalars = 9;

/// The text of each item, with commas between them. An empty text is left out.
template <class Items, class Print>
std::string with_commas(const Items& items, const Print& print) {
  std::string text;
  for (const auto& item : items) {
    const std::string& piece = print(item);
    if (!text.empty() && !piece.empty()) text += ", ";
    text += piece;
  }
  return text;
}

std::string in_quotes(std::string_view value) {
  std::string text = "\"";
  for (const char c : value) {
    if (c == '"' || c == '\\') text += '\\';
    text += c;
  }
  return text + '"';
}

std::string hex_float(double value) {
  if (std::isnan(value)) return "nan";
  const std::string sign = std::signbit(value) ? "-" : "";
  if (std::isinf(value)) return sign + "inf";
  char digits[32];
  char* end = std::to_chars(digits, std::end(digits), std::abs(value), std::chars_format::hex).ptr;
  return sign + "0x" + std::string(digits, end);
}

std::string element_text(const Constant& constant, int64_t index) {
  if (const auto* strings = constant.as<Strings>()) return in_quotes(strings->values[index]);
  const std::uint64_t bits = element_bits(constant, index);
  switch (constant.dtype) {
    case DType::kBool:
      return bits != 0 ? "true" : "false";
    case DType::kFp16:
      return hex_float(half_to_float(bits));
    case DType::kFp32:
      return hex_float(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
    case DType::kFp64:
      return hex_float(std::bit_cast<double>(bits));
    case DType::kBf16:
      return hex_float(bfloat_to_float(bits));
    case DType::kFp8E4M3:
      return hex_float(fp8_e4m3_to_float(bits));
    case DType::kFp8E5M2:
      return hex_float(fp8_e5m2_to_float(bits));
    default:
      return is_signed_integer(constant.dtype) ? std::to_string(static_cast<int64_t>(bits)) : std::to_string(bits);
  }
}

/// Appends the brackets of one axis. `next` counts the elements.
void append_rows(const Constant& constant, int axis, int64_t& next, std::string& text) {
  if (axis == constant.shape.rank()) {
    text += element_text(constant, next++);
    return;
  }
  text += '[';
  for (int64_t row = 0; row < constant.shape[axis] && constant.shape.count() > 0; ++row) {
    if (row > 0) text += ", ";
    append_rows(constant, axis + 1, next, text);
  }
  text += ']';
}

std::string entry_text(std::string_view key, const std::string& value) {
  return fmt::format("{{{}, {}}}", in_quotes(key), value);
}

/// An enumerated input is given the ranges that span its shapes.
std::string ranges_text(const Feature& input) {
  std::vector<DimRange> ranges = input.ranges;
  for (size_t axis = ranges.size(); axis < input.shape.size(); ++axis) {
    DimRange& range = ranges.emplace_back(DimRange{input.shape[axis], input.shape[axis]});
    for (const std::vector<int64_t>& shape : input.enumerated_shapes) {
      range = {std::min(range.low, shape[axis]), std::max(range.high, shape[axis])};
    }
  }
  return fmt::format(
      "[{}]", with_commas(ranges, [](DimRange range) { return fmt::format("[{}, {}]", range.low, range.high); }));
}

class FunctionPrinter {
 public:
  FunctionPrinter(ir::Function function, bool has_bare_scalars, std::string& text)
      : function_(std::move(function)), has_bare_scalars_(has_bare_scalars), text_(text) {}

  void print() {
    std::ranges::sort(function_.body.params, {}, [&](ir::ValueId id) { return function_.values[id].name; });
    const std::string attributes = with_commas(std::vector{default_values(), flexible_shapes()}, std::identity());
    text_ += fmt::format("    func {}<ios{}>({}) {}", function_.info.name, function_.opset,
                         declarations(function_.body.params), attributes.empty() ? "" : "[" + attributes + "] ");
    print_body(function_.body, 8);
    text_ += ";\n";
  }

 private:
  std::string scalar(DType dtype) const { return type_text({{dtype, {}}}); }

  std::string type_text(const ir::Type& type) const {
    const bool is_bare = has_bare_scalars_ && type.has_rank && type.shape.rank() == 0;
    if (type.kind == ir::ValueKind::kTensor) return is_bare ? std::string(to_string(type.dtype)) : to_string(type);
    if (type.kind == ir::ValueKind::kState) return to_string(type);
    ir::Type element = type;
    element.kind = ir::ValueKind::kTensor;
    return fmt::format("list<{}, ?>", type_text(element));
  }

  std::string string_value(std::string_view value) const {
    return fmt::format("{}({})", scalar(DType::kString), in_quotes(value));
  }

  std::string constant_text(const ir::Value& value) const {
    const Constant& constant = *value.constant;
    std::string text = value.type.kind == ir::ValueKind::kList
                           ? fmt::format("list<{}, {}>(", scalar(constant.dtype), constant.shape[0])
                           : type_text(value.type) + "(";
    if (const auto* dense = constant.as<Dense>(); dense != nullptr && dense->blob) {
      text += fmt::format("BLOBFILE(path = {}, offset = {}({}))", string_value(dense->blob->path),
                          scalar(DType::kUint64), dense->blob->offset);
    } else {
      int64_t next = 0;
      append_rows(constant, 0, next, text);
    }
    return text + ")";
  }

  std::string declarations(const std::vector<ir::ValueId>& ids) const {
    return with_commas(ids,
                       [&](ir::ValueId id) { return type_text(function_.type(id)) + " " + function_.values[id].name; });
  }

  std::string operands(const std::vector<ir::ValueId>& ids) const {
    return with_commas(ids, [&](ir::ValueId id) {
      return is_literal(function_.values[id]) ? constant_text(function_.values[id]) : function_.values[id].name;
    });
  }

  std::string results(const ir::Op& op) const {
    if (op.kind != "classify" || op.outputs.size() != 2) return declarations(op.outputs);
    return fmt::format("{}, dict<{}, {}> {}", declarations({op.outputs[0]}), type_text(function_.type(op.outputs[0])),
                       scalar(DType::kFp64), function_.values[op.outputs[1]].name);
  }

  void print_op(const ir::Op& op, int indent) {
    std::vector<std::string> arguments;
    std::vector<std::string> attributes{"name = " + string_value(label_of(op, function_))};
    if (op.kind == "const") attributes.push_back("val = " + constant_text(function_.values[op.outputs[0]]));
    for (const ir::Arg& arg : op.args) {
      const bool is_single = arg.values.size() == 1;
      const bool is_attribute =
          has_attribute_operands(op, function_.opset) && is_single && is_literal(function_.values[arg.values[0]]);
      (is_attribute ? attributes : arguments)
          .push_back(arg.name + " = " + (is_single ? operands(arg.values) : "(" + operands(arg.values) + ")"));
    }
    std::ranges::sort(attributes);
    text_ += fmt::format("{:{}}{}{}{}({})[{}]", "", indent, results(op), op.outputs.empty() ? "" : " = ", op.kind,
                         with_commas(arguments, std::identity()), with_commas(attributes, std::identity()));
    for (const ir::Block& block : op.blocks) {
      text_ += fmt::format("\n{:{}}", "", indent + 4);
      if (!block.params.empty()) text_ += fmt::format("({}) ", declarations(block.params));
      print_body(block, indent + 4);
    }
    text_ += ";\n";
  }

  void print_body(const ir::Block& block, int indent) {
    text_ += "{\n";
    for (const ir::Op& op : block.ops) print_op(op, indent + 4);
    text_ += fmt::format("{:{}}}} -> ({})", "", indent, operands(block.results));
  }

  std::string default_values() const {
    const std::string entries = with_commas(function_.info.inputs, [](const Feature& input) {
      return input.default_value ? entry_text(input.name, fmt::format("{}", *input.default_value)) : "";
    });
    if (entries.empty()) return "";
    return fmt::format("CoreML_InputDefaultValues = dict<{}, {}>({{{}}})", scalar(DType::kString), scalar(DType::kFp32),
                       entries);
  }

  /// The text has either ranges or combinations of shapes. Any other mixture is exact only in the description.
  std::string flexible_shapes() const {
    std::vector<Feature> inputs = function_.info.inputs;
    std::erase_if(inputs, [](const Feature& input) { return input.ranges.empty() && input.enumerated_shapes.empty(); });
    if (inputs.empty()) return "";
    std::ranges::sort(inputs, {}, &Feature::name);
    const auto per_input = [&](const auto& print) {
      return "{" + with_commas(inputs, [&](const Feature& input) { return entry_text(input.name, print(input)); }) +
             "}";
    };
    const size_t count = inputs[0].enumerated_shapes.size();
    const bool is_enumerated = count > 0 && std::ranges::all_of(inputs, [&](const Feature& input) {
                                 return input.enumerated_shapes.size() == count;
                               });
    std::vector<std::string> combinations;
    for (size_t i = 0; is_enumerated && i < count; ++i) {
      combinations.push_back(entry_text(fmt::format("{:08x}", i), per_input([&](const Feature& input) {
                                          return to_string(input.enumerated_shapes[i]);
                                        })));
    }
    const std::string key = scalar(DType::kString);
    const std::string shapes = fmt::format("dict<{}, tensor<int32, [?]>>", key);
    return fmt::format(
        R"(FlexibleShapeInformation = tuple<tuple<{0}, {1}>, tuple<{0}, dict<{0}, {2}>>>((("DefaultShapes", {3}), ("{4}", {5}))))",
        key, shapes, is_enumerated ? shapes : "list<tensor<int32, [2]>, ?>",
        per_input([](const Feature& input) { return to_string(input.shape); }),
        is_enumerated ? "EnumeratedShapes" : "RangeDims",
        is_enumerated ? "{" + with_commas(combinations, std::identity()) + "}" : per_input(ranges_text));
  }

  ir::Function function_;
  bool has_bare_scalars_;
  std::string& text_;
};

}  // namespace

std::string print_mil(const ir::Program& program, int64_t specification_version, ClassifierForm classifier) {
  const bool has_bare_scalars = specification_version >= kFirstWithBareScalars;
  std::string text = has_bare_scalars ? "program(1.3)\n{\n" : "program(1.0)\n{\n";
  for (const ir::Function& function : program.functions) {
    at_place(fmt::format("function '{}'", function.info.name),
             [&] { FunctionPrinter(prepare_for_writing(function, classifier), has_bare_scalars, text).print(); });
  }
  return text + "}";
}

}  // namespace milrun::exporters::coreml
