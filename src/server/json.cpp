#include "server/json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iterator>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/dtype.h"
#include "server/http.h"

namespace milrun::server {
namespace {

// A value of two bytes takes over a hundred in memory.
constexpr size_t kMaxValues = 100'000;
constexpr size_t kMaxDepth = 32;
constexpr size_t kMaxKeyBytes = 256;

constexpr std::array<std::pair<std::string_view, double>, 3> kNonFinite{
    {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}}};

/// Python's writers give NaN and Infinity as bare words, which JSON does not have.
std::string quote_non_finite(std::string_view text) {
  std::string quoted;
  bool is_in_string = false;
  while (!text.empty()) {
    const auto* word =
        std::ranges::find_if(kNonFinite, [&](const auto& entry) { return text.starts_with(entry.first); });
    if (!is_in_string && word != kNonFinite.end()) {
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

}  // namespace

class Json::Builder {
 public:
  explicit Builder(std::string_view tensor_key) : tensor_key_(tensor_key) {}

  Json take() && { return std::move(root_); }

  bool null() { return add(Kind::kNull) != nullptr; }
  bool boolean(bool value) { return add_number(Kind::kBool, value ? 1 : 0, value ? 1 : 0); }
  bool number_unsigned(std::uint64_t value) {
    return add_number(Kind::kWholeNumber, static_cast<double>(value), value);
  }
  bool number_integer(std::int64_t value) { return add_number(Kind::kNumber, static_cast<double>(value), 0); }
  bool number_float(double value, const std::string& /*text*/) { return add_number(Kind::kNumber, value, 0); }
  static bool binary(const nlohmann::json::binary_t& /*value*/) { return false; }

  bool string(std::string& value) {
    const auto* word = std::ranges::find(kNonFinite, value, &decltype(kNonFinite)::value_type::first);
    if (tensor_depth_ > 0 && word != kNonFinite.end()) return add_number(Kind::kNumber, word->second, 0);
    add(Kind::kString)->string_ = std::move(value);
    return true;
  }

  bool key(const std::string& key) {
    key_ = key.substr(0, kMaxKeyBytes);
    return true;
  }

  bool start_object(size_t /*size*/) { return open(Kind::kObject); }
  bool end_object() { return close(); }

  bool start_array(size_t /*size*/) {
    if (tensor_depth_ > 0) {
      ++tensor_depth_;
      return true;
    }
    const bool is_tensor = !tensor_key_.empty() && key_ == tensor_key_;
    open(is_tensor ? Kind::kTensor : Kind::kArray);
    tensor_depth_ = is_tensor ? 1 : 0;
    return true;
  }

  bool end_array() {
    if (tensor_depth_ > 0) --tensor_depth_;
    return tensor_depth_ > 0 || close();
  }

  [[noreturn]] static bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    const std::string_view cause = error.what();
    refuse(kBadRequest, "the body is not valid JSON:{}", cause.substr(cause.find(']') + 1));
  }

 private:
  Json* add(Kind kind) {
    if (tensor_depth_ > 0)
      refuse(kBadRequest, "'{}' may hold only numbers and booleans; send bytes as binary data", tensor_key_);
    if (++count_ > kMaxValues) refuse(kBadRequest, "the body has more than {} JSON values", kMaxValues);
    Json& value = open_.empty() ? root_ : open_.back()->items_.emplace_back();
    value.kind_ = kind;
    if (!open_.empty()) value.key_ = open_.back()->kind_ == Kind::kObject ? key_ : open_.back()->key_;
    return &value;
  }

  bool add_number(Kind kind, double value, std::uint64_t whole) {
    if (tensor_depth_ > 0) {
      open_.back()->numbers_.push_back(value);
    } else {
      add(kind)->whole_ = whole;
    }
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() == kMaxDepth) refuse(kBadRequest, "the body's JSON is nested more than {} deep", kMaxDepth);
    open_.push_back(add(kind));
    return true;
  }

  bool close() {
    open_.pop_back();
    key_.clear();
    return true;
  }

  std::string_view tensor_key_;
  Json root_;
  std::vector<Json*> open_;
  std::string key_;
  size_t count_ = 0;
  size_t tensor_depth_ = 0;
};

Json Json::parse(std::string_view text, std::string_view tensor_key) {
  // The parser would stop there, and take what came before for the whole.
  if (text.find('\0') != std::string_view::npos) {
    refuse(kBadRequest, "the body is not valid JSON: it holds binary data");
  }
  std::string quoted;
  if (text.find("NaN") != std::string_view::npos || text.find("Infinity") != std::string_view::npos) {
    text = quoted = quote_non_finite(text);
  }
  Builder builder(tensor_key);
  nlohmann::json::sax_parse(text.data(), text.data() + text.size(), &builder);
  Json root = std::move(builder).take();
  if (root.kind_ != Kind::kObject) refuse(kBadRequest, "the body must be a JSON object");
  return root;
}

void Json::expect(Kind kind, std::string_view what) const {
  if (kind_ != kind) refuse(kBadRequest, "expected {} in '{}'", what, key_);
}

const Json* Json::find(std::string_view key) const {
  expect(Kind::kObject, "an object");
  const auto found = std::ranges::find(items_, key, &Json::key_);
  return found == items_.end() || found->kind_ == Kind::kNull ? nullptr : &*found;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* member = find(key)) return *member;
  refuse(kBadRequest, "'{}' is missing{}", key, key_.empty() ? "" : fmt::format(" in '{}'", key_));
}

bool Json::flag(std::string_view key, bool otherwise) const {
  const Json* member = find(key);
  if (member == nullptr) return otherwise;
  member->expect(Kind::kBool, "true or false");
  return member->whole_ != 0;
}

const std::string& Json::string() const {
  expect(Kind::kString, "a string");
  return string_;
}

std::uint64_t Json::whole_number() const {
  expect(Kind::kWholeNumber, "a whole number of 0 or more");
  return whole_;
}

std::span<const Json> Json::items() const {
  expect(Kind::kArray, "an array");
  return items_;
}

std::span<const double> Json::numbers() const {
  expect(Kind::kTensor, "an array");
  return numbers_;
}

std::string json_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void append_json_array(const Tensor& tensor, std::string& text) {
  if (tensor.dtype() == DType::kInt64) {
    const auto* first = static_cast<const std::int64_t*>(tensor.data());
    text += fmt::format("[{}]", fmt::join(first, first + tensor.size(), ","));
    return;
  }
  const Tensor wide = tensor.to(DType::kFp64);
  const auto out = std::back_inserter(text);
  text += '[';
  for (const double value : std::span(static_cast<const double*>(wide.data()), wide.size())) {
    if (text.back() != '[') text += ',';
    if (tensor.dtype() == DType::kBool) {
      text += value != 0 ? "true" : "false";
    } else if (!is_float(tensor.dtype())) {
      fmt::format_to(out, "{:.0f}", value);
    } else if (!std::isfinite(value)) {
      text += std::isnan(value) ? R"("NaN")" : value > 0 ? R"("Infinity")" : R"("-Infinity")";
    } else {
      const size_t start = text.size();
      tensor.dtype() == DType::kFp64 ? fmt::format_to(out, "{}", value)
                                     : fmt::format_to(out, "{}", static_cast<float>(value));
      // So that readers keep it a float, and keep the sign of a zero.
      if (text.find_first_of(".e", start) == std::string::npos) text += ".0";
    }
  }
  text += ']';
}

void append_item(std::string& list, std::string_view item) {
  if (!list.empty() && list.back() != '[') list += ',';
  list += item;
}

}  // namespace milrun::server
