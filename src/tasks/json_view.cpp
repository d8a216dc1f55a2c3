#include "tasks/json_view.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/mapped_file.h"

namespace milrun::tasks {

/// The values in the order of the file. Each member of an object is two nodes: its name, then its value.
struct JsonTape {
  struct Node {
    JsonView::Kind kind;
    std::uint32_t next;  ///< The first node that is not inside this one.
    std::uint32_t offset;
    std::uint32_t length;
  };

  std::string_view text(std::uint32_t node) const {
    return {characters.data() + nodes[node].offset, nodes[node].length};
  }

  std::vector<Node> nodes;
  std::string characters;
  std::string error_prefix;
};

namespace {

using Kind = JsonView::Kind;

constexpr size_t kLargestFile = size_t{1} << 30;

/// Receives the events of nlohmann's parser.
class TapeWriter {
 public:
  explicit TapeWriter(JsonTape& tape) : tape_(tape) {}

  bool null() { return add(Kind::kNull, ""); }
  bool boolean(bool value) { return add(Kind::kBool, value ? "1" : ""); }
  bool number_integer(std::int64_t value) { return add(Kind::kNumber, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return add(Kind::kNumber, std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& digits) { return add(Kind::kNumber, digits); }
  bool string(const std::string& value) { return add(Kind::kString, value); }
  bool key(const std::string& value) { return add(Kind::kString, value); }
  bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Kind::kObject); }
  bool start_array(size_t /*size*/) { return open(Kind::kArray); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view message = error.what();
    message = message.substr(message.find(' ') + 1);
    fail("it is not valid JSON: {}", message.substr(0, message.find("; last read")));
  }

 private:
  bool add(Kind kind, std::string_view text) {
    tape_.nodes.push_back({kind, static_cast<std::uint32_t>(tape_.nodes.size() + 1),
                           static_cast<std::uint32_t>(tape_.characters.size()),
                           static_cast<std::uint32_t>(text.size())});
    tape_.characters += text;
    return true;
  }

  bool open(Kind kind) {
    open_.push_back(tape_.nodes.size());
    return add(kind, "");
  }

  bool close() {
    tape_.nodes[open_.back()].next = tape_.nodes.size();
    open_.pop_back();
    return true;
  }

  JsonTape& tape_;
  std::vector<std::uint32_t> open_;
};

}  // namespace

Kind JsonView::kind() const { return tape_ == nullptr ? Kind::kNull : tape_->nodes[node_].kind; }

void JsonView::expect(Kind wanted) const {
  static constexpr std::array kNames = {"nothing", "true or false", "a number", "a string", "a list", "an object"};
  if (kind() == wanted) return;
  fail("{}'{}' holds {} where {} is expected", tape_ == nullptr ? "" : tape_->error_prefix, key_.substr(0, 80),
       kNames[static_cast<size_t>(kind())], kNames[static_cast<size_t>(wanted)]);
}

JsonView JsonView::operator[](std::string_view key) const {
  if (kind() == Kind::kObject) {
    for (std::uint32_t at = node_ + 1; at < tape_->nodes[node_].next; at = tape_->nodes[at + 1].next) {
      if (tape_->text(at) == key) return {tape_, at + 1, tape_->text(at)};
    }
  }
  return {nullptr, 0, key};
}

std::vector<JsonView> JsonView::children(Kind wanted) const {
  std::vector<JsonView> children;
  if (is_null()) return children;
  expect(wanted);
  for (std::uint32_t at = node_ + 1; at < tape_->nodes[node_].next; at = tape_->nodes[at].next) {
    const std::string_view key = wanted == Kind::kObject ? tape_->text(at++) : key_;
    children.push_back({tape_, at, key});
  }
  return children;
}

std::string_view JsonView::text() const {
  expect(Kind::kString);
  return tape_->text(node_);
}

std::string_view JsonView::digits() const {
  expect(Kind::kNumber);
  return tape_->text(node_);
}

std::int64_t JsonView::integer() const {
  const std::string_view number = digits();
  std::int64_t value = 0;
  const auto [end, problem] = std::from_chars(number.data(), number.data() + number.size(), value);
  if (problem != std::errc() || end != number.data() + number.size()) {
    fail("{}'{}' holds {} where an integer is expected", tape_->error_prefix, key_.substr(0, 80), number.substr(0, 40));
  }
  return value;
}

double JsonView::number() const {
  std::string number(digits());
  std::ranges::replace(number, ',', '.');  // The parser writes the decimal point of the locale.
  double value = 0;                        // It stays so on underflow. The parser has refused overflow.
  std::from_chars(number.data(), number.data() + number.size(), value);
  return value;
}

bool JsonView::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  expect(Kind::kBool);
  return !tape_->text(node_).empty();
}

JsonDocument::JsonDocument(std::string_view text, std::string name) {
  if (text.size() > kLargestFile) fail("it is over 1 GiB, too large for a JSON file");
  if (is_lfs_pointer(text)) fail("it is a Git LFS pointer, not the file; run 'git lfs pull'");
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) fail("it is in UTF-16; save it as UTF-8");
  auto tape = std::make_shared<JsonTape>();
  if (!name.empty()) tape->error_prefix = std::move(name) + ": ";
  tape->characters.reserve(text.size());
  TapeWriter writer(*tape);
  nlohmann::json::sax_parse(text, &writer);
  tape_ = std::move(tape);
}

JsonDocument JsonDocument::read(const std::filesystem::path& path, std::string name) {
  const SharedBytes file = map_file(path);
  try {
    return JsonDocument(file.text(), std::move(name));
  } catch (const Error& error) {
    rethrow_at(path.string(), error);
  }
}

JsonDocument JsonDocument::read_if_present(const std::filesystem::path& path, std::string name) {
  std::error_code ignored;
  return std::filesystem::exists(path, ignored) ? read(path, std::move(name)) : JsonDocument();
}

}  // namespace milrun::tasks
