#include "server/base/form.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "core/ascii.h"
#include "core/error.h"
#include "server/base/request_json.h"

namespace milrun::server {
namespace {

constexpr size_t kMaxFields = 100;
constexpr size_t kMaxBoundaryBytes = 256;
constexpr size_t kMaxListBytes = 16 << 10;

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

/// JSON has lists of its own. Elsewhere, commas separate the names, as in the command.
tasks::Strings names_in(const std::vector<const Form::Field*>& fields) {
  tasks::Strings names;
  for (const Form::Field* field : fields) {
    if (field->value.size() > kMaxListBytes)
      refuse(kBadRequest, "'{}' has more than {} bytes", field->name, kMaxListBytes);
    const tasks::Strings value{std::string(field->value)};
    const tasks::Strings more = field->origin == Form::Origin::kJsonList ? value : tasks::split_names(value);
    names.insert(names.end(), more.begin(), more.end());
  }
  return names;
}

void set_option(const tasks::Option& option, const std::string& value) {
  const auto check = [&](bool is_met, std::string_view expected) {
    if (!is_met) refuse(kBadRequest, "'{}' must be {}, not '{}'", option.keyword(), expected, value);
  };
  const auto check_range = [&](const auto* range) {
    if (range == nullptr) return;
    const double number = std::strtod(value.c_str(), nullptr);
    check(number >= range->first && number <= range->second, fmt::format("from {} to {}", range->first, range->second));
  };
  const tasks::Strings& choices = option.rules.choices;
  check(choices.empty() || std::ranges::count(choices, value) > 0, "one of " + quoted_list(choices));
  // The parser would read an empty text as 0, and "010" as octal.
  const bool is_odd = value.empty() || (option.is<std::int64_t>() && value.size() > 1 && value[0] == '0');
  check((option.is<std::string>() || !is_odd) && option.parse(value), option.is<bool>()     ? "true or false"
                                                                      : option.is<double>() ? "a number"
                                                                                            : "a whole number");
  check_range(std::get_if<tasks::IntegerRange>(&option.rules.range));
  check_range(std::get_if<tasks::RealRange>(&option.rules.range));
}

}  // namespace

void Form::add(std::string name, std::string_view value, Origin origin) {
  if (fields_.size() == kMaxFields) refuse(kBadRequest, "the form has more than {} fields", kMaxFields);
  fields_.push_back({std::move(name), value, origin});
}

void Form::add_url_encoded(std::string_view text) {
  while (!text.empty()) {
    const std::string_view pair = text.substr(0, text.find('&'));
    text.remove_prefix(std::min(pair.size() + 1, text.size()));
    if (pair.empty()) continue;
    const std::string_view name = pair.substr(0, pair.find('='));
    const std::string_view value = pair.substr(std::min(name.size() + 1, pair.size()));
    add(url_decoded(name), decoded_.emplace_back(url_decoded(value)), Origin::kUrl);
  }
}

void Form::add_json(std::string_view text) {
  const RequestJson body = RequestJson::parse(text);
  for (const JsonView member : body.view().members()) {
    if (member.is_array() && member.elements().empty()) refuse(kBadRequest, "'{}' is empty", member.key());
    for (const JsonView value : member.as_list()) {
      if (value.is_null() || value.is_array() || value.is_object())
        refuse(kBadRequest, "'{}' must hold strings, numbers or booleans", member.key());
      add(std::string(member.key()), decoded_.emplace_back(value.is_string() ? value.text() : json_text(value)),
          member.is_array() ? Origin::kJsonList : Origin::kJson);
    }
  }
}

void Form::add_multipart(const Request& request) {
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
    const std::string_view part = rest.substr(0, position_of(rest, delimiter));
    const size_t headers_end = position_of(part, "\r\n\r\n") + 2;
    add(field_name(part.substr(0, headers_end)), part.substr(headers_end + 2), Origin::kMultipart);
    rest.remove_prefix(part.size() + delimiter.size());
  }
}

std::vector<std::string_view> Form::all(std::string_view name) const {
  std::vector<std::string_view> values;
  for (const Field& field : fields_) {
    if (field.name == name) values.push_back(field.value);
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

std::vector<const Form::Field*> Form::fields_for(const tasks::Option& option) const {
  const std::string keyword = option.keyword();
  std::vector<const Field*> found;
  for (const Field& field : fields_) {
    if (option.rules.in_requests && (field.name == keyword || field.name == option.name) && !field.is_blank())
      found.push_back(&field);
  }
  return found;
}

void Form::set_options(const tasks::OptionList& options) const {
  for (const tasks::Option& option : options) {
    const std::vector<const Field*> given = fields_for(option);
    if (given.empty()) continue;
    const tasks::Option* needed = tasks::find_option(options, option.rules.needs);
    const bool is_off = option.is<bool>() && same_letters(given[0]->value, "false");
    if (needed != nullptr && fields_for(*needed).empty() && !is_off)
      refuse(kBadRequest, "'{}' needs '{}'", option.keyword(), needed->keyword());
    const tasks::Option* excluded = tasks::find_option(options, option.rules.excludes);
    if (excluded != nullptr && !fields_for(*excluded).empty())
      refuse(kBadRequest, "'{}' does not go with '{}'", option.keyword(), excluded->keyword());
    if (option.rules.syntax == tasks::Syntax::kNames) {
      option.binding.set(names_in(given));
    } else if (given.size() > 1) {
      refuse(kBadRequest, "the form has '{}' more than once", option.keyword());
    } else {
      const bool is_ticked = option.is<bool>() && given[0]->value == "on";  // As a browser sends a checkbox.
      set_option(option, is_ticked ? "true" : std::string(given[0]->value));
    }
  }
}

}  // namespace milrun::server
