// A recursive-descent parser of model.mil. mil_scanner.h gives it tokens, and mil_values.h types and literals.
#include "formats/mil_parser.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "formats/checked_growth.h"
#include "formats/interface.h"
#include "formats/mil_scanner.h"
#include "formats/mil_values.h"

namespace milrun::formats {
namespace {

using Dims = std::vector<int64_t>;

void for_each_entry(const Literal& dictionary, FunctionRef<void(const std::string&, const Literal&)> visit) {
  for (const Literal& entry : dictionary.items) {
    if (entry.items.size() != 2) fail("an attribute has an entry that is not a key and a value");
    visit(entry.items[0].text, entry.items[1]);
  }
}

Dims dims_of(const Literal& literal) {
  Dims dims;
  for (const Literal& item : literal.items) {
    if (!(std::abs(item.number) < 0x1p53) || item.number != std::trunc(item.number) || !item.items.empty()) {
      fail("a flexible shape holds something other than sizes");
    }
    dims.push_back(static_cast<int64_t>(item.number));
  }
  return dims;
}

Feature& input_named(std::vector<Feature>& inputs, const std::string& name) {
  Feature* input = find_feature(inputs, name);
  if (input == nullptr) fail("an attribute describes '{}', which is not an input", name);
  return *input;
}

void apply_ranges(const Literal& literal, Feature& input) {
  for (const Literal& item : literal.items) {
    const Dims ends = dims_of(item);
    if (ends.size() != 2) fail("a range of input '{}' has {} ends", input.name, ends.size());
    input.ranges.push_back({ends[0], ends[1]});
  }
}

void apply_enumerated(const Literal& literal, std::vector<Feature>& inputs) {
  std::vector<std::map<std::string, Dims>> combinations;
  for_each_entry(literal, [&](const std::string& /*label*/, const Literal& shapes) {
    auto& combination = combinations.emplace_back();
    for_each_entry(shapes, [&](const std::string& name, const Literal& dims) { combination[name] = dims_of(dims); });
  });
  // The file orders them by a hash.
  std::ranges::sort(combinations);
  for (const auto& combination : combinations) {
    for (const auto& [name, dims] : combination) {
      // A combination lists the states too.
      if (Feature* input = find_feature(inputs, name)) input->enumerated_shapes.push_back(dims);
    }
  }
}

/// The attribute FlexibleShapeInformation: default shapes, ranges and enumerated shapes.
void apply_flexible_shapes(const Literal& attribute, std::vector<Feature>& inputs) {
  for_each_entry(attribute, [&](const std::string& key, const Literal& table) {
    if (key == "EnumeratedShapes") apply_enumerated(table, inputs);
    if (key != "DefaultShapes" && key != "RangeDims") return;
    for_each_entry(table, [&](const std::string& name, const Literal& value) {
      Feature* input = find_feature(inputs, name);
      if (input == nullptr) return;  // A state, whose shape is fixed.
      if (key == "RangeDims") return apply_ranges(value, *input);
      input->shape = dims_of(value);
    });
  });
}

/// The attribute CoreML_InputDefaultValues.
void apply_default_values(const Literal& attribute, std::vector<Feature>& inputs) {
  for_each_entry(attribute, [&](const std::string& name, const Literal& value) {
    input_named(inputs, name).default_value = value.number;
  });
}

/// Calls `read_value` with the name of each attribute, if there is a list of them.
void parse_attributes(MilScanner& scanner, FunctionRef<void(std::string_view)> read_value) {
  if (!scanner.accept('[')) return;
  scanner.list(']', [&] {
    const std::string_view key = scanner.name("an attribute's name");
    scanner.expect('=');
    read_value(key);
  });
}

class FunctionParser {
 public:
  FunctionParser(MilScanner& scanner, BlobTable& blobs, const OpRules& rules)
      : scanner_(scanner), blobs_(blobs), rules_(rules) {}

  ir::Function parse() && {
    scanner_.expect("func");
    function_.info.name = scanner_.name("the function's name");
    if (scanner_.peek() == '(') {
      fail("the angle-bracket types are missing: the function has no <opset>. Download the raw file, not a web page");
    }
    scanner_.expect('<');
    function_.opset = parse_opset(scanner_.name("an opset"));
    scanner_.expect('>');
    function_.body.params = parse_params();

    Literal flexible_shapes;
    Literal default_values;
    parse_attributes(scanner_, [&](std::string_view key) {
      if (key == "FlexibleShapeInformation") {
        flexible_shapes = parse_attribute_value(scanner_);
      } else if (key == "CoreML_InputDefaultValues") {
        default_values = parse_attribute_value(scanner_);
      } else {
        skip_value(scanner_);
      }
    });
    parse_body(function_.body);
    scanner_.expect(';');

    rules_.lower(function_);
    derive_interface(function_);
    apply_flexible_shapes(flexible_shapes, function_.info.inputs);
    apply_default_values(default_values, function_.info.inputs);
    resolve_input_shapes(function_);
    return std::move(function_);
  }

 private:
  struct Declaration {
    ir::Type type;
    std::string_view name;
  };

  Declaration parse_declaration(std::string_view type_word) {
    const ir::Type type = parse_type(scanner_, type_word);
    return {type, scanner_.name()};
  }

  Declaration parse_result(std::string_view type_word) {
    if (type_word != "dict") return parse_declaration(type_word);
    skip_type(scanner_, type_word);
    return {dictionary_type(), scanner_.name()};
  }

  std::vector<ir::ValueId> parse_params() {
    std::vector<ir::ValueId> params;
    scanner_.expect('(');
    scanner_.list(')', [&] {
      const Declaration param = parse_declaration(scanner_.name("a type"));
      params.push_back(symbols_.define(param.name, param.type));
    });
    return params;
  }

  void parse_body(ir::Block& block) {
    scanner_.expect('{');
    while (!scanner_.accept('}')) parse_op(block);
    scanner_.expect("->");
    scanner_.expect('(');
    scanner_.list(')', [&] { append_checked(block.results, symbols_.find(scanner_.name())); });
  }

  ir::Block parse_nested_block() {
    ir::Block block;
    symbols_.enter_block();
    if (scanner_.peek() == '(') block.params = parse_params();
    parse_body(block);
    symbols_.leave_block();
    return block;
  }

  ir::ValueId parse_operand() {
    const std::string_view word = scanner_.name("an operand");
    // No word is reserved: a value may be called `state` or `fp16`.
    if (scanner_.peek() != '<' && scanner_.peek() != '(') return symbols_.find(word);
    return symbols_.add_literal(parse_constant(scanner_, word, blobs_));
  }

  void parse_arg(ir::Op& op) {
    const std::string_view name = scanner_.name("an argument's name");
    scanner_.expect('=');
    std::vector<ir::ValueId> values;
    if (scanner_.accept('(')) {
      scanner_.list(')', [&] { append_checked(values, parse_operand()); });
    } else {
      values.push_back(parse_operand());
    }
    add_arg(op, name, std::move(values));
  }

  void parse_op(ir::Block& block) {
    ir::Op op;
    op.line = scanner_.line();
    std::vector<Declaration> results;
    std::string_view word = scanner_.name("an op or '}'");
    if (is_type_word(word) || !scanner_.peek_name().empty()) {
      results.push_back(parse_result(word));
      while (scanner_.accept(',')) append_checked(results, parse_result(scanner_.name("a type")));
      scanner_.expect('=');
      word = scanner_.name("an op's name");
    }
    op.kind = word;
    if (scanner_.peek() == '<') scanner_.skip_group('<', '>');  // The op's own opset.
    scanner_.expect('(');
    scanner_.list(')', [&] { parse_arg(op); });

    const bool is_const = op.kind == "const";
    ConstantPtr value;
    parse_attributes(scanner_, [&](std::string_view key) {
      if (is_const && key == "val") {
        value = parse_constant(scanner_, scanner_.name("a type"), blobs_);
      } else if (key != "name" && rules_.takes_attributes(op.kind)) {
        add_arg(op, key, {symbols_.add_literal(parse_constant(scanner_, scanner_.name("a type"), blobs_))});
      } else {
        skip_value(scanner_);
      }
    });
    while (scanner_.peek() == '(' || scanner_.peek() == '{') append_checked(op.blocks, parse_nested_block());
    scanner_.expect(';');

    if (is_const) {
      if (!value || results.size() != 1) fail("a const needs one result and a 'val' attribute");
      return symbols_.define_constant(results[0].name, results[0].type, std::move(value));
    }
    for (const Declaration& result : results) op.outputs.push_back(symbols_.define(result.name, result.type));
    append_checked(block.ops, std::move(op));
  }

  MilScanner& scanner_;
  BlobTable& blobs_;
  const OpRules& rules_;
  ir::Function function_;
  SymbolTable symbols_{function_};
};

/// Throws if a text that does not start as a program shows how it came to be that way.
void explain_foreign_text(std::string_view text) {
  constexpr size_t kSearchedBytes = 4096;
  const std::string_view head = text.substr(0, kSearchedBytes);
  if (head.find_first_not_of(" \t\r\n") == std::string_view::npos) fail("the file is empty");
  if (head.starts_with("\xFF\xFE") || head.starts_with("\xFE\xFF")) fail("the text is UTF-16; save it as UTF-8");
  if (head.find("<html") != std::string_view::npos || head.find("<!DOCTYPE") != std::string_view::npos ||
      head.find("<!doctype") != std::string_view::npos) {
    fail("this is a web page, not a program; download the raw file");
  }
  const size_t start = head.find("program(");
  if (start == std::string_view::npos) return;
  const size_t before = head.substr(0, start).find_last_not_of(" \t\r\n:|.");
  if (before != std::string_view::npos && head[before] == '1') {
    fail("the text has line numbers pasted into it, as a copy from a web page does; download the raw file");
  }
}

void parse_program(MilScanner& scanner, const OpRules& rules, ir::Program& program) {
  scanner.expect("program");
  scanner.expect('(');
  const double version = scanner.number();
  if (!(version >= 1 && version < 2)) fail("the program has version {}; milrun reads 1.x", version);
  scanner.expect(')');
  parse_attributes(scanner, [&](std::string_view /*key*/) { skip_value(scanner); });

  BlobTable blobs(program);
  scanner.expect('{');
  while (program.functions.empty() || scanner.peek_name() == "func") {
    add_function(program, FunctionParser(scanner, blobs, rules).parse());
  }
  scanner.expect('}');
  if (!scanner.at_end()) scanner.fail_expecting("the end of the text");
  make_default(program, "main");
}

}  // namespace

ir::Program parse_mil(std::string_view text, std::string source, const OpRules& rules) {
  ir::Program program;
  program.source = std::move(source);
  MilScanner scanner(text);
  try {
    if (scanner.peek_name() != "program") explain_foreign_text(text);
    parse_program(scanner, rules, program);
  } catch (const Error& error) {
    rethrow_at(fmt::format("{}:{}", program.source, scanner.place()), error);
  }
  return program;
}

}  // namespace milrun::formats
