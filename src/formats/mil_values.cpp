#include "formats/mil_values.h"

#include <limits>

#include "core/buffer.h"
#include "formats/element_packer.h"

namespace milrun::formats {
namespace {

constexpr int kMaxLiteralDepth = 16;

bool takes_parameters(std::string_view word) {
  return word == "tensor" || word == "state" || word == "list" || word == "dict" || word == "tuple";
}

bool is_private_type(std::string_view word) { return word == "tensor_buffer" || word == "pixel_buffer"; }

void require_parameters(MilScanner& scanner, std::string_view word) {
  if (scanner.at_end()) scanner.fail_expecting("'<'");
  if (scanner.peek() == '<') return;
  fail(
      "the angle-bracket types are missing: '{}' has no <...>. A web page drops them as if they were HTML tags; "
      "download the raw file",
      word);
}

DType dtype_named(std::string_view word) {
  if (const std::optional<DType> dtype = parse_dtype(word)) return *dtype;
  if (is_private_type(word)) fail("'{}' belongs to the Neural Engine's private interface, and is not supported", word);
  if (takes_parameters(word)) fail("a value of type '{}' is not supported here", word);
  fail("'{}' is not a type", word);
}

int64_t parse_dim(MilScanner& scanner) {
  if (scanner.accept('?')) return kUnknownDim;
  const std::uint64_t dim = scanner.unsigned_integer();
  if (dim > std::numeric_limits<int64_t>::max()) fail("the dimension {} is too large", dim);
  return static_cast<int64_t>(dim);
}

/// A scalar or a tensor.
ir::Type parse_tensor_type(MilScanner& scanner, std::string_view word) {
  ir::Type type;
  if (word != "tensor") {
    type.dtype = dtype_named(word);
    return type;
  }
  require_parameters(scanner, word);
  scanner.expect('<');
  type.dtype = dtype_named(scanner.name("an element type"));
  scanner.expect(',');
  if (scanner.accept('*')) {
    type.has_rank = false;
  } else {
    scanner.expect('[');
    scanner.list(']', [&] { type.shape.push_back(parse_dim(scanner)); });
    check_countable(type.shape);
  }
  scanner.expect('>');
  return type;
}

void parse_element(MilScanner& scanner, ElementPacker& packer) {
  const DType dtype = packer.dtype();
  if (dtype == DType::kString) return packer.add_string(scanner.string());
  if (is_float(dtype)) return packer.add_float(scanner.number());
  if (const std::string_view word = scanner.peek_name(); dtype == DType::kBool && (word == "true" || word == "false")) {
    return packer.add_unsigned(scanner.name() == "true" ? 1 : 0);
  }
  if (scanner.peek() == '-') return packer.add_integer(scanner.integer());
  packer.add_unsigned(scanner.unsigned_integer());
}

/// Reads the brackets of one axis. An unknown dimension takes the length of its first row.
void parse_rows(MilScanner& scanner, Shape& shape, int axis, ElementPacker& packer) {
  if (axis == shape.rank()) return parse_element(scanner, packer);
  int64_t length = 0;
  scanner.expect('[');
  scanner.list(']', [&] {
    parse_rows(scanner, shape, axis + 1, packer);
    ++length;
  });
  if (shape[axis] == kUnknownDim) shape[axis] = length;
  if (length != shape[axis] && !(length == 0 && shape.count() == 0)) {
    fail("a literal of shape {} has {} entries along dimension {}", shape, length, axis);
  }
}

/// Reads `key = type(`, which is how each field of a BLOBFILE starts.
void open_field(MilScanner& scanner, std::string_view key) {
  scanner.expect(key);
  scanner.expect('=');
  skip_type(scanner, scanner.name("a type"));
  scanner.expect('(');
}

ConstantPtr parse_blob(MilScanner& scanner, const TensorType& type, BlobTable& blobs) {
  scanner.expect("BLOBFILE");
  scanner.expect('(');
  open_field(scanner, "path");
  const std::string path = scanner.string();
  scanner.expect(')');
  scanner.expect(',');
  open_field(scanner, "offset");
  const std::uint64_t offset = scanner.unsigned_integer();
  scanner.expect(')');
  scanner.expect(')');
  return blobs.get(type, path, offset);
}

/// `count` is of the items at all depths so far.
Literal parse_literal(MilScanner& scanner, int depth, size_t& count) {
  constexpr size_t kItemsPerCheck = 4096;
  // A growing list holds up to three times its items' size.
  if (++count % kItemsPerCheck == 0) check_allocation(3 * count * sizeof(Literal));
  if (depth > kMaxLiteralDepth) fail("a literal is nested more than {} deep", kMaxLiteralDepth);
  Literal literal;
  for (const std::string_view brackets : {"[]", "()", "{}"}) {
    if (!scanner.accept(brackets[0])) continue;
    scanner.list(brackets[1], [&] { literal.items.push_back(parse_literal(scanner, depth + 1, count)); });
    return literal;
  }
  if (scanner.peek() == '"') {
    literal.text = scanner.string();
  } else if (scanner.peek_name() == "true" || scanner.peek_name() == "false") {
    literal.number = scanner.name() == "true" ? 1 : 0;
  } else {
    literal.number = scanner.number();
  }
  return literal;
}

}  // namespace

bool is_type_word(std::string_view word) {
  return takes_parameters(word) || is_private_type(word) || parse_dtype(word).has_value();
}

ir::Type parse_type(MilScanner& scanner, std::string_view word) {
  if (word != "state" && word != "list") return parse_tensor_type(scanner, word);
  require_parameters(scanner, word);
  scanner.expect('<');
  ir::Type type = parse_tensor_type(scanner, scanner.name("a type"));
  type.kind = word == "state" ? ir::ValueKind::kState : ir::ValueKind::kList;
  if (type.kind == ir::ValueKind::kList) {
    scanner.expect(',');
    parse_dim(scanner);  // Only the length that the list starts with, which make_list also gives.
  }
  scanner.expect('>');
  return type;
}

void skip_type(MilScanner& scanner, std::string_view word) {
  if (takes_parameters(word)) require_parameters(scanner, word);
  if (scanner.peek() == '<') scanner.skip_group('<', '>');
}

ConstantPtr parse_constant(MilScanner& scanner, std::string_view word, BlobTable& blobs) {
  ir::Type type = parse_type(scanner, word);
  if (type.kind == ir::ValueKind::kState || !type.has_rank) fail("a constant cannot be {}", to_string(type));
  if (type.kind == ir::ValueKind::kList) type.shape.insert(0, kUnknownDim);
  scanner.expect('(');
  ConstantPtr constant;
  if (scanner.peek_name() == "BLOBFILE") {
    constant = parse_blob(scanner, type, blobs);
  } else {
    ElementPacker packer(type.dtype);
    parse_rows(scanner, type.shape, 0, packer);
    if (!type.shape.is_static()) fail("an empty literal cannot have the shape {}", type.shape);
    constant = std::move(packer).finish(type.shape);
  }
  scanner.expect(')');
  return constant;
}

Literal parse_attribute_value(MilScanner& scanner) {
  skip_type(scanner, scanner.name("a type"));
  scanner.expect('(');
  size_t count = 0;
  Literal literal = parse_literal(scanner, 0, count);
  scanner.expect(')');
  return literal;
}

void skip_value(MilScanner& scanner) {
  skip_type(scanner, scanner.name("a type"));
  scanner.skip_group('(', ')');
}

}  // namespace milrun::formats
