// Reads JSON into a flat list of nodes. A vocabulary loads several times faster that way than as a tree of maps, and
// no depth of nesting can overflow the stack.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::tasks {

struct JsonTape;

/// A value inside a JsonDocument, which must outlive it. Asking for the wrong type throws an error that names the key.
class JsonView {
 public:
  enum class Kind : std::uint8_t { kNull, kBool, kNumber, kString, kArray, kObject };

  JsonView() = default;

  Kind kind() const;
  bool is_null() const { return kind() == Kind::kNull; }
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

  // Null gives the fallback.
  std::string_view text_or(std::string_view fallback) const { return is_null() ? fallback : text(); }
  std::int64_t integer_or(std::int64_t fallback) const { return is_null() ? fallback : integer(); }
  double number_or(double fallback) const { return is_null() ? fallback : number(); }
  bool flag_or(bool fallback) const;

 private:
  friend class JsonDocument;
  JsonView(const JsonTape* tape, std::uint32_t node, std::string_view key) : tape_(tape), node_(node), key_(key) {}

  void expect(Kind wanted) const;
  std::vector<JsonView> children(Kind wanted) const;

  const JsonTape* tape_ = nullptr;
  std::uint32_t node_ = 0;
  std::string_view key_;
};

class JsonDocument {
 public:
  /// A document whose root is null.
  JsonDocument() = default;
  /// A `name` starts the errors about its values, for callers that read them far from here.
  explicit JsonDocument(std::string_view text, std::string name = "");

  /// Its errors name the file.
  static JsonDocument read(const std::filesystem::path& path, std::string name = "");
  /// The root is null if there is no such file.
  static JsonDocument read_if_present(const std::filesystem::path& path, std::string name = "");

  JsonView root() const { return {tape_.get(), 0, "the top level"}; }
  JsonView operator[](std::string_view key) const { return root()[key]; }

 private:
  std::shared_ptr<const JsonTape> tape_;
};

}  // namespace milrun::tasks
