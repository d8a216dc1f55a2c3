#include "server/openai/multipart.h"

#include <cstring>

#include "core/ascii.h"

namespace milrun::server {
namespace {

constexpr size_t kMaxFields = 100;
constexpr size_t kMaxBoundaryBytes = 256;

/// A parameter of a header such as `form-data; name="file"`.
std::optional<std::string> parameter_of(std::string_view header, std::string_view name) {
  std::string key;
  std::string value;
  std::string* part = &key;
  bool is_quoted = false;
  for (size_t i = 0; i <= header.size(); ++i) {
    if (i == header.size() || (header[i] == ';' && !is_quoted)) {
      if (lower_case(trimmed(key)) == name) return std::string(trimmed(value));
      key.clear();
      value.clear();
      part = &key;
    } else if (header[i] == '"') {
      is_quoted = !is_quoted;
    } else if (header[i] == '=' && part == &key) {
      part = &value;
    } else {
      if (is_quoted && header[i] == '\\' && i + 1 < header.size()) ++i;
      *part += header[i];
    }
  }
  return {};
}

/// Each of `headers` ends with a line break.
std::string field_name(std::string_view headers) {
  constexpr std::string_view kDisposition = "content-disposition:";
  while (!headers.empty()) {
    const std::string_view line = headers.substr(0, headers.find("\r\n"));
    if (lower_case(line.substr(0, kDisposition.size())) == kDisposition) {
      if (const std::optional<std::string> name = parameter_of(line, "name")) return *name;
    }
    headers.remove_prefix(line.size() + 2);
  }
  refuse(kBadRequest, "a part of the form has no Content-Disposition with a name");
}

/// Unlike `find`, it takes linear time whatever the bytes are.
size_t position_of(std::string_view text, std::string_view wanted) {
  const void* found = memmem(text.data(), text.size(), wanted.data(), wanted.size());
  if (found == nullptr) refuse(kBadRequest, "the form is cut short, or does not use the boundary of its Content-Type");
  return static_cast<const char*>(found) - text.data();
}

}  // namespace

Form::Form(const Request& request) {
  const std::string_view type = request.header("content-type");
  const std::string boundary = parameter_of(type, "boundary").value_or("");
  if (!lower_case(type).starts_with("multipart/form-data") || boundary.empty() || boundary.size() > kMaxBoundaryBytes) {
    refuse(kBadRequest, "the Content-Type must be multipart/form-data, with a boundary");
  }
  const std::string delimiter = "\r\n--" + boundary;
  std::string_view rest = request.body;
  const bool has_preamble = !rest.starts_with(delimiter.substr(2));
  rest.remove_prefix(has_preamble ? position_of(rest, delimiter) + delimiter.size() : delimiter.size() - 2);
  while (!rest.starts_with("--")) {
    if (fields_.size() == kMaxFields) refuse(kBadRequest, "the form has more than {} fields", kMaxFields);
    const std::string_view part = rest.substr(0, position_of(rest, delimiter));
    const size_t headers_end = position_of(part, "\r\n\r\n") + 2;
    fields_.emplace_back(field_name(part.substr(0, headers_end)), part.substr(headers_end + 2));
    rest.remove_prefix(part.size() + delimiter.size());
  }
}

std::vector<std::string_view> Form::all(std::string_view name) const {
  std::vector<std::string_view> values;
  for (const auto& [field, value] : fields_) {
    if (field == name) values.push_back(value);
  }
  return values;
}

std::optional<std::string_view> Form::find(std::string_view name) const {
  const std::vector<std::string_view> values = all(name);
  if (values.size() > 1) refuse(kBadRequest, "the form has '{}' more than once", name);
  return values.empty() ? std::nullopt : std::optional(values[0]);
}

std::string_view Form::at(std::string_view name) const {
  const std::optional<std::string_view> value = find(name);
  if (!value) refuse(kBadRequest, "'{}' is missing", name);
  return *value;
}

void Form::set_options(const tasks::OptionList& options) const {
  for (const tasks::Option& option : options) {
    const std::optional<std::string_view> value = option.rules.in_requests ? find(option.keyword()) : std::nullopt;
    if (value && !option.parse(std::string(*value)))
      refuse(kBadRequest, "'{}' cannot be '{}'", option.keyword(), *value);
  }
}

}  // namespace milrun::server
