#include "core/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>

#include "core/ascii.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/mapped_file.h"
#include "milrun/tensor.h"

namespace milrun {

/// The values in the order of the file. Each member of an object is two nodes: its name, then its value.
struct JsonTape {
  struct Node {
    JsonView::Kind kind;
    std::uint32_t next;    ///< The first node that is not inside this one.
    std::uint32_t offset;  ///< Into `characters`, or into `number_arrays`.
    std::uint32_t length;
  };

  std::string_view text(std::uint32_t node) const {
    return {characters.data() + nodes[node].offset, nodes[node].length};
  }

  std::vector<Node> nodes;
  std::string characters;
  std::vector<std::vector<double>> number_arrays;
  std::string error_prefix;
};

namespace {

using Kind = JsonView::Kind;

/// It keeps the tape's offsets within 32 bits.
constexpr size_t kLargestJson = size_t{1} << 30;

constexpr std::pair<std::string_view, double> kNonFinite[] = {
    {"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}};

/// Python's writers give NaN and Infinity as bare words, which JSON does not have.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  bool is_in_string = false;
  while (!text.empty()) {
    const auto* word =
        std::ranges::find_if(kNonFinite, [&](const auto& entry) { return text.starts_with(entry.first); });
    if (!is_in_string && word != std::end(kNonFinite)) {
      quoted.append("\"").append(word->first).append("\"");
      text.remove_prefix(word->first.size());
      continue;
    }
    if (text[0] == '"') is_in_string = !is_in_string;
    const std::string_view next = text.substr(0, text[0] == '\\' ? 2 : 1);
    quoted += next;
    text.remove_prefix(next.size());
  }
  return quoted;
}

/// nlohmann's parser stops at a zero byte, and takes what came before it for the whole text.
bool has_zero_byte(std::string_view text) { return text.find('\0') != std::string_view::npos; }

/// Receives the events of nlohmann's parser.
class TapeBuilder {
 public:
  TapeBuilder(JsonTape& tape, const JsonOptions& options) : tape_(tape), options_(options) {}

  bool null() { return add(Kind::kNull, ""); }
  bool boolean(bool value) { return add_to_number_array(value ? 1 : 0) || add(Kind::kBool, value ? "1" : ""); }
  bool number_integer(std::int64_t value) {
    return add_to_number_array(static_cast<double>(value)) || add(Kind::kNumber, std::to_string(value));
  }
  bool number_unsigned(std::uint64_t value) {
    return add_to_number_array(static_cast<double>(value)) || add(Kind::kNumber, std::to_string(value));
  }

  bool number_float(double value, const std::string& digits) {
    if (add_to_number_array(value)) return true;
    add(Kind::kNumber, digits);
    // The parser has put in the decimal point of the locale.
    std::replace(tape_.characters.end() - std::ssize(digits), tape_.characters.end(), ',', '.');
    return true;
  }

  bool string(const std::string& value) {
    if (number_array_depth_ > 0) {
      for (const auto& [word, number] : kNonFinite) {
        if (value == word) return add_to_number_array(number);
      }
    }
    return add(Kind::kString, value);
  }

  bool key(const std::string& name) {
    append_node(Kind::kString, name);
    follows_number_array_key_ = !name.empty() && name == options_.number_array_key;
    return true;
  }

  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(size_t /*size*/) { return open(Kind::kObject); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (number_array_depth_ == 0) {
      if (!follows_number_array_key_) return open(Kind::kArray);
      add(Kind::kNumberArray, "");
      tape_.nodes.back().offset = tape_.number_arrays.size();
      tape_.number_arrays.emplace_back();
    }
    ++number_array_depth_;
    return true;
  }

  bool end_array() {
    if (number_array_depth_ == 0) return close();
    --number_array_depth_;
    return true;
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) const {
    // The message starts with the exception's code, and may end with a token of any length and any bytes.
    std::string_view message = error.what();
    message = message.substr(message.find(' ') + 1);
    fail("{} is not valid JSON: {}", options_.subject, message.substr(0, message.find("; last read")));
  }

 private:
  /// False outside such an array.
  bool add_to_number_array(double value) {
    if (number_array_depth_ > 0) tape_.number_arrays.back().push_back(value);
    return number_array_depth_ > 0;
  }

  void append_node(Kind kind, std::string_view text) {
    if (tape_.characters.size() + text.size() > kLargestJson) fail("{} has over 1 GiB of strings", options_.subject);
    tape_.nodes.push_back({.kind = kind,
                           .next = static_cast<std::uint32_t>(tape_.nodes.size() + 1),
                           .offset = static_cast<std::uint32_t>(tape_.characters.size()),
                           .length = static_cast<std::uint32_t>(text.size())});
    tape_.characters += text;
  }

  bool add(Kind kind, std::string_view text) {
    if (number_array_depth_ > 0) {
      fail("'{}' may hold only numbers and booleans{}", options_.number_array_key, options_.number_array_advice);
    }
    if (++values_ > options_.max_values) fail("{} has more than {} JSON values", options_.subject, options_.max_values);
    follows_number_array_key_ = false;
    append_node(kind, text);
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == options_.max_depth)
      fail("{} is nested more than {} deep", options_.subject, options_.max_depth);
    open_.push_back(tape_.nodes.size());
    return add(kind, "");
  }

  bool close() {
    tape_.nodes[open_.back()].next = tape_.nodes.size();
    open_.pop_back();
    return true;
  }

  JsonTape& tape_;
  const JsonOptions& options_;
  std::vector<std::uint32_t> open_;
  size_t values_ = 0;
  size_t number_array_depth_ = 0;
  bool follows_number_array_key_ = false;
};

std::shared_ptr<const JsonTape> parse_tape(std::string_view text, const JsonOptions& options, std::string name) {
  const bool has_number_arrays = !options.number_array_key.empty();
  if (!has_number_arrays && text.size() > kLargestJson) {
    fail("{} is over 1 GiB, too large for a JSON file", options.subject);
  }
  if (is_lfs_pointer(text)) fail("{} is a Git LFS pointer, not the file; run 'git lfs pull'", options.subject);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail("{} is in UTF-16; save it as UTF-8", options.subject);
  }
  if (has_zero_byte(text)) fail("{} is not valid JSON: it holds binary data", options.subject);

  auto tape = std::make_shared<JsonTape>();
  if (!name.empty()) tape->error_prefix = std::move(name) + ": ";
  std::string quoted;
  if (!has_number_arrays) {
    tape->characters.reserve(text.size());
  } else if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos) {
    text = quoted = quote_non_finite(text);
  }
  TapeBuilder builder(*tape, options);
  nlohmann::json::sax_parse(text, &builder);
  return tape;
}

std::optional<std::int64_t> parse_json_integer(std::string_view digits) {
  std::int64_t value = 0;
  const auto [end, problem] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (problem != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return value;
}

void append_tensor_element(double value, DType dtype, std::string& text) {
  const auto out = std::back_inserter(text);
  if (dtype == DType::kBool) {
    text += value != 0 ? "true" : "false";
  } else if (!is_float(dtype)) {
    fmt::format_to(out, "{:.0f}", value);
  } else if (!std::isfinite(value)) {
    text += std::isnan(value) ? R"("NaN")" : value > 0 ? R"("Infinity")" : R"("-Infinity")";
  } else {
    const size_t start = text.size();
    dtype == DType::kFp64 ? fmt::format_to(out, "{}", value) : fmt::format_to(out, "{}", static_cast<float>(value));
    // So that readers keep it a float, and keep the sign of a zero.
    if (text.find_first_of(".e", start) == std::string::npos) text += ".0";
  }
}

}  // namespace

Kind JsonView::kind() const { return tape_ == nullptr ? Kind::kNull : tape_->nodes[node_].kind; }

void JsonView::expect(Kind wanted) const {
  static constexpr std::array kNames = {"nothing", "true or false", "a number",         "a string",
                                        "a list",  "an object",     "a list of numbers"};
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

bool JsonView::is_integer() const { return kind() == Kind::kNumber && parse_json_integer(digits()); }

std::int64_t JsonView::integer() const {
  if (const std::optional<std::int64_t> value = parse_json_integer(digits())) return *value;
  fail("{}'{}' holds {} where an integer is expected", tape_->error_prefix, key_.substr(0, 80), digits().substr(0, 40));
}

double JsonView::number() const {
  const std::string_view number = digits();
  double value = 0;  // It stays so on underflow. The parser has refused overflow.
  std::from_chars(number.data(), number.data() + number.size(), value);
  return value;
}

std::span<const double> JsonView::numbers() const {
  expect(Kind::kNumberArray);
  return tape_->number_arrays[tape_->nodes[node_].offset];
}

bool JsonView::flag_or(bool fallback) const {
  if (is_null()) return fallback;
  expect(Kind::kBool);
  return !tape_->text(node_).empty();
}

JsonDocument::JsonDocument(std::string_view text, std::string name) {
  // A program that saves a C string to a file may write its terminator too.
  while (text.ends_with('\0')) text.remove_suffix(1);
  tape_ = parse_tape(text, {}, std::move(name));
}

JsonDocument::JsonDocument(std::string_view text, const JsonOptions& options) : tape_(parse_tape(text, options, "")) {}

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

bool is_valid_json(std::string_view text) { return !has_zero_byte(text) && nlohmann::json::accept(text); }

std::string_view take_json_element(std::string_view& rest) {
  size_t end = 0;
  bool is_in_string = false;
  for (std::int64_t depth = 0; end < rest.size(); ++end) {
    const char c = rest[end];
    if (c == '\\') ++end;
    if (c == '"') is_in_string = !is_in_string;
    if (is_in_string) continue;
    if (depth == 0 && (c == ',' || c == ']')) break;
    if (c == '[' || c == '{') ++depth;
    if (c == ']' || c == '}') --depth;
  }
  const std::string_view element = trimmed(rest.substr(0, end), " \t\r\n");
  rest.remove_prefix(std::min(end + 1, rest.size()));
  return element;
}

void JsonWriter::start_line() {
  if (indent_ > 0) text_.append("\n").append(static_cast<size_t>(indent_) * depth_, ' ');
}

void JsonWriter::start_item() {
  if (std::exchange(follows_key_, false) || depth_ == 0) return;
  if (std::exchange(has_items_, true)) text_ += ',';
  start_line();
}

JsonWriter& JsonWriter::open(char bracket) {
  start_item();
  text_ += bracket;
  ++depth_;
  has_items_ = false;
  return *this;
}

JsonWriter& JsonWriter::close(char bracket) {
  --depth_;
  if (std::exchange(has_items_, true)) start_line();
  text_ += bracket;
  return *this;
}

JsonWriter& JsonWriter::key(std::string_view name) {
  write_string(name);
  text_ += indent_ > 0 ? ": " : ":";
  follows_key_ = true;
  return *this;
}

JsonWriter& JsonWriter::raw(std::string_view json) {
  start_item();
  text_ += json;
  return *this;
}

JsonWriter& JsonWriter::write_string(std::string_view text) {
  return raw(nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

JsonWriter& JsonWriter::write_double(double number) { return raw(nlohmann::json(number).dump()); }

JsonWriter& JsonWriter::write_view(JsonView view) {
  if (view.is_null()) return value(nullptr);
  const JsonTape& tape = *view.tape_;
  std::vector<JsonTape::Node> open_nodes;
  std::uint32_t at = view.node_;
  do {
    if (!open_nodes.empty() && open_nodes.back().kind == Kind::kObject) key(tape.text(at++));
    const JsonView item(&tape, at, "");
    if (item.is_null()) value(nullptr);
    if (item.kind() == Kind::kBool) value(item.flag_or(false));
    if (item.kind() == Kind::kNumber) raw(item.digits());
    if (item.kind() == Kind::kNumberArray) value(item.numbers());
    if (item.is_string()) value(item.text());
    if (item.is_array() || item.is_object()) {
      open(item.is_array() ? '[' : '{');
      open_nodes.push_back(tape.nodes[at]);
    }
    for (++at; !open_nodes.empty() && open_nodes.back().next == at; open_nodes.pop_back()) {
      close(open_nodes.back().kind == Kind::kArray ? ']' : '}');
    }
  } while (!open_nodes.empty());
  return *this;
}

JsonWriter& JsonWriter::tensor(const Tensor& tensor) {
  // A double cannot hold every int64.
  if (tensor.dtype() == DType::kInt64) {
    return value(std::span(static_cast<const std::int64_t*>(tensor.data()), tensor.size()));
  }
  const Tensor wide = tensor.to(DType::kFp64);
  return array(std::span(static_cast<const double*>(wide.data()), wide.size()), [&](double element) {
    start_item();
    append_tensor_element(element, tensor.dtype(), text_);
  });
}

}  // namespace milrun
