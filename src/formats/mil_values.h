// The types and literals of model.mil.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/mil_reading.h"
#include "formats/mil_scanner.h"

namespace milrun::formats {

/// Whether a type can start with this word.
bool is_type_word(std::string_view word);

/// Reads the rest of a type whose first word has been taken.
ir::Type parse_type(MilScanner& scanner, std::string_view word);

/// Passes over the rest of any type, a dictionary or a tuple too.
void skip_type(MilScanner& scanner, std::string_view word);

/// Reads the rest of `type(literal)` or `type(BLOBFILE(...))`.
ConstantPtr parse_constant(MilScanner& scanner, std::string_view word, BlobTable& blobs);

/// An attribute's value, without its type.
struct Literal {
  double number = 0;
  std::string text;
  std::vector<Literal> items;  ///< Of a tensor, list or tuple. A dictionary has items of two.
};

/// Reads a whole `type(literal)`.
Literal parse_attribute_value(MilScanner& scanner);

/// Passes over a whole `type(...)`.
void skip_value(MilScanner& scanner);

}  // namespace milrun::formats
