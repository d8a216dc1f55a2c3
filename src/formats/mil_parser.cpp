#include "formats/mil_parser.h"

#include <utility>

#include "formats/builder.h"
#include "formats/checked_growth.h"
#include "formats/classifier.h"
#include "formats/interface.h"
#include "formats/mil_attributes.h"
#include "formats/mil_scanner.h"
#include "formats/mil_values.h"

namespace milrun::formats {
namespace {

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
  FunctionParser(MilScanner& scanner, BlobTable& blobs) : scanner_(scanner), blobs_(blobs) {}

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

    lower_classify(function_);
    derive_interface(function_);
    apply_flexible_shapes(flexible_shapes, function_.info.inputs);
    apply_default_values(default_values, function_.info.inputs);
    settle_input_shapes(function_);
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
      params.push_back(builder_.define(param.name, param.type));
    });
    return params;
  }

  void parse_body(ir::Block& block) {
    scanner_.expect('{');
    while (!scanner_.accept('}')) parse_op(block);
    scanner_.expect("->");
    scanner_.expect('(');
    scanner_.list(')', [&] { append_checked(block.results, builder_.find(scanner_.name())); });
  }

  ir::Block parse_nested_block() {
    ir::Block block;
    builder_.enter_block();
    if (scanner_.peek() == '(') block.params = parse_params();
    parse_body(block);
    builder_.leave_block();
    return block;
  }

  ir::ValueId parse_operand() {
    const std::string_view word = scanner_.name("an operand");
    // No word is reserved: a value may be called `state` or `fp16`.
    if (scanner_.peek() != '<' && scanner_.peek() != '(') return builder_.find(word);
    return builder_.add_literal(parse_constant(scanner_, word, blobs_));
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
      } else if (key != "name" && takes_attributes(op.kind)) {
        add_arg(op, key, {builder_.add_literal(parse_constant(scanner_, scanner_.name("a type"), blobs_))});
      } else {
        skip_value(scanner_);
      }
    });
    while (scanner_.peek() == '(' || scanner_.peek() == '{') append_checked(op.blocks, parse_nested_block());
    scanner_.expect(';');

    if (is_const) {
      if (!value || results.size() != 1) fail("a const needs one result and a 'val' attribute");
      return builder_.define_constant(results[0].name, results[0].type, std::move(value));
    }
    for (const Declaration& result : results) op.outputs.push_back(builder_.define(result.name, result.type));
    append_checked(block.ops, std::move(op));
  }

  MilScanner& scanner_;
  BlobTable& blobs_;
  ir::Function function_;
  FunctionBuilder builder_{function_};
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

void parse_program(MilScanner& scanner, ir::Program& program) {
  scanner.expect("program");
  scanner.expect('(');
  const double version = scanner.number();
  if (!(version >= 1 && version < 2)) fail("the program has version {}; milrun reads 1.x", version);
  scanner.expect(')');
  parse_attributes(scanner, [&](std::string_view /*key*/) { skip_value(scanner); });

  BlobTable blobs(program);
  scanner.expect('{');
  while (program.functions.empty() || scanner.peek_name() == "func") {
    add_function(program, FunctionParser(scanner, blobs).parse());
  }
  scanner.expect('}');
  if (!scanner.at_end()) scanner.fail_expecting("the end of the text");
  make_default(program, "main");
}

}  // namespace

ir::Program parse_mil(std::string_view text, std::string source) {
  ir::Program program;
  program.source = std::move(source);
  MilScanner scanner(text);
  try {
    if (scanner.peek_name() != "program") explain_foreign_text(text);
    parse_program(scanner, program);
  } catch (const Error& error) {
    rethrow_at(fmt::format("{}:{}", program.source, scanner.place()), error);
  }
  return program;
}

}  // namespace milrun::formats
