// The one reader and the one writer of JSON. nlohmann's library parses, escapes and formats; only json.cpp includes it,
// as it is slow to compile.
//
// Neither builds a tree. The reader keeps a flat list of nodes, so a vocabulary loads several times faster than into
// maps, and no depth of nesting can overflow the stack. The writer appends to a string.
#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace milrun {

class Tensor;
struct JsonTape;

/// A value inside a JsonDocument, which must outlive it. Asking for the wrong type throws an error that names the key.
class JsonView {
 public:
  enum class Kind : std::uint8_t { kNull, kBool, kNumber, kString, kArray, kObject, kNumberArray };

  JsonView() = default;

  Kind kind() const;
  bool is_null() const { return kind() == Kind::kNull; }
  bool is_string() const { return kind() == Kind::kString; }
  bool is_array() const { return kind() == Kind::kArray; }
  bool is_object() const { return kind() == Kind::kObject; }
  /// Whether `integer` can read it.
  bool is_integer() const;
  /// A member. It is null if absent, or if this is no object. `key` must outlive the result.
  JsonView operator[](std::string_view key) const;
  /// The name of this member, or of the array that holds this element.
  std::string_view key() const { return key_; }

  /// Null counts as empty.
  std::vector<JsonView> elements() const { return children(Kind::kArray); }
  std::vector<JsonView> members() const { return children(Kind::kObject); }
  /// The elements of a list, or one value that stands for a list of one.
  std::vector<JsonView> as_list() const {
    return is_null() || kind() == Kind::kArray ? elements() : std::vector{*this};
  }

  std::string_view text() const;
  std::int64_t integer() const;
  double number() const;
  /// A number as the file spells it.
  std::string_view digits() const;
  /// The elements of an array under JsonOptions::number_array_key.
  std::span<const double> numbers() const;

  // Null gives the fallback.
  std::string_view text_or(std::string_view fallback) const { return is_null() ? fallback : text(); }
  std::int64_t integer_or(std::int64_t fallback) const { return is_null() ? fallback : integer(); }
  double number_or(double fallback) const { return is_null() ? fallback : number(); }
  bool flag_or(bool fallback) const;

 private:
  friend class JsonDocument;
  friend class JsonWriter;
  JsonView(const JsonTape* tape, std::uint32_t node, std::string_view key) : tape_(tape), node_(node), key_(key) {}

  void expect(Kind wanted) const;
  std::vector<JsonView> children(Kind wanted) const;

  const JsonTape* tape_ = nullptr;
  std::uint32_t node_ = 0;
  std::string_view key_;
};

/// For text that comes from a client. The limits apply while it is parsed.
struct JsonOptions {
  std::string_view subject = "it";  ///< What messages call the text.
  std::size_t max_values = SIZE_MAX;
  std::size_t max_depth = SIZE_MAX;
  /// An array under this key, however nested, is flattened into one value of 8 bytes an element. It may hold numbers,
  /// booleans, and the words NaN, Infinity and -Infinity, in quotes or bare.
  std::string_view number_array_key;
  /// Ends the message about anything else in such an array.
  std::string_view number_array_advice;
};

/// It skips a UTF-8 byte-order mark, and throws for text that is not JSON, with the line and the column.
class JsonDocument {
 public:
  /// A document whose root is null.
  JsonDocument() = default;
  /// A `name` starts the errors about its values, for callers that read them far from here.
  explicit JsonDocument(std::string_view text, std::string name = "");
  JsonDocument(std::string_view text, const JsonOptions& options);

  /// Its errors name the file.
  static JsonDocument read(const std::filesystem::path& path, std::string name = "");
  /// The root is null if there is no such file.
  static JsonDocument read_if_present(const std::filesystem::path& path, std::string name = "");

  JsonView root() const { return {tape_.get(), 0, "the top level"}; }
  JsonView operator[](std::string_view key) const { return root()[key]; }

 private:
  std::shared_ptr<const JsonTape> tape_;
};

/// It builds nothing, so it suits a text of any size.
bool is_valid_json(std::string_view text);

/// Takes the next element's text off what follows the "[" of a valid array. Empty after the last. With it, a large list
/// can be parsed an element at a time.
std::string_view take_json_element(std::string_view& rest);

/// Writes members in the order in which they are given:
///
///   JsonWriter json;
///   json.object([&] {
///     json.member("name", name).member("shape", dims);
///     json.key("words").array(words, [&](const Word& word) { json.value(word.text); });
///   });
///   return std::move(json).text();
class JsonWriter {
 public:
  /// With an `indent`, each member and each element has a line of its own.
  explicit JsonWriter(int indent = 0) : indent_(indent) {}

  std::string text() && { return std::move(text_); }

  JsonWriter& begin_object() { return open('{'); }
  JsonWriter& end_object() { return close('}'); }
  JsonWriter& begin_array() { return open('['); }
  JsonWriter& end_array() { return close(']'); }
  JsonWriter& key(std::string_view name);

  JsonWriter& object(const auto& write_members) {
    begin_object();
    write_members();
    return end_object();
  }

  JsonWriter& array(const auto& items, const auto& write_item) {
    begin_array();
    for (const auto& item : items) write_item(item);
    return end_array();
  }

  /// Takes nullptr, a bool, a number, a string or a JsonView, and an optional, a range or a map of those.
  /// Bytes that are not UTF-8 become U+FFFD. A float is widened to a double, and is null unless it is finite.
  template <class T>
  JsonWriter& value(const T& given);

  JsonWriter& member(std::string_view name, const auto& given) { return key(name).value(given); }
  JsonWriter& member_or_null(std::string_view name, bool is_present, const auto& given) {
    return is_present ? member(name, given) : member(name, nullptr);
  }

  /// The elements as a flat array, each with the fewest digits that keep it in its type, fp16 counting as fp32. JSON
  /// has no numbers for "NaN", "Infinity" and "-Infinity", so those are strings.
  JsonWriter& tensor(const Tensor& tensor);

  /// A value that is JSON already, such as a number with a fixed count of decimals.
  JsonWriter& raw(std::string_view json);

 private:
  JsonWriter& write_string(std::string_view text);
  JsonWriter& write_double(double number);
  JsonWriter& write_view(JsonView view);
  JsonWriter& open(char bracket);
  JsonWriter& close(char bracket);
  void start_item();
  void start_line();

  std::string text_;
  int indent_;
  int depth_ = 0;
  bool has_items_ = false;  ///< Whether the innermost open array or object has any.
  bool follows_key_ = false;
};

template <class T>
JsonWriter& JsonWriter::value(const T& given) {
  if constexpr (std::same_as<T, std::nullptr_t>) {
    return raw("null");
  } else if constexpr (std::same_as<T, bool>) {
    return raw(given ? "true" : "false");
  } else if constexpr (std::integral<T>) {
    return raw(std::to_string(given));
  } else if constexpr (std::floating_point<T>) {
    return write_double(given);
  } else if constexpr (std::convertible_to<const T&, std::string_view>) {
    return write_string(given);
  } else if constexpr (std::same_as<T, std::filesystem::path>) {
    return write_string(given.native());
  } else if constexpr (std::same_as<T, JsonView>) {
    return write_view(given);
  } else if constexpr (requires { given.has_value(); }) {
    return given ? value(*given) : value(nullptr);
  } else if constexpr (requires { typename T::mapped_type; }) {
    return object([&] {
      for (const auto& [name, item] : given) member(name, item);
    });
  } else {
    return array(given, [&](const auto& item) { value(item); });
  }
}

/// The compact text of anything that JsonWriter::value takes.
std::string json_text(const auto& value) { return std::move(JsonWriter().value(value)).text(); }

}  // namespace milrun
