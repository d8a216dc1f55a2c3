// JSON from clients, which is bounded in depth and size, and JSON for them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/tensor.h"

namespace milrun::server {

/// A value of a request. Asking for what it is not throws a Refusal that names its key.
class Json {
 public:
  /// `text` must be an object. Arrays under `tensor_key`, however nested, become one list of numbers.
  static Json parse(std::string_view text, std::string_view tensor_key = {});

  /// Null if this object has no such member, or if that is null.
  const Json* find(std::string_view key) const;
  const Json& at(std::string_view key) const;
  /// A boolean member, or `otherwise`.
  bool flag(std::string_view key, bool otherwise = false) const;

  bool is_string() const { return kind_ == Kind::kString; }
  const std::string& string() const;
  std::uint64_t whole_number() const;
  std::span<const Json> items() const;
  std::span<const double> numbers() const;

 private:
  enum class Kind : std::uint8_t { kNull, kBool, kWholeNumber, kNumber, kString, kArray, kObject, kTensor };
  class Builder;

  void expect(Kind kind, std::string_view what) const;

  Kind kind_ = Kind::kNull;
  std::string key_;  ///< For an item of an array, that of the array.
  std::uint64_t whole_ = 0;
  std::string string_;
  std::vector<Json> items_;
  std::vector<double> numbers_;
};

/// In quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

/// Appends the elements as a flat array. JSON has no numbers for "NaN", "Infinity" and "-Infinity", so those are
/// strings.
void append_json_array(const Tensor& tensor, std::string& text);

/// Puts a comma after what `list` has, unless it has just been opened.
void append_item(std::string& list, std::string_view item);

}  // namespace milrun::server
