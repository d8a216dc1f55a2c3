#include "server/items/item.h"

#include <openssl/evp.h>

#include <algorithm>
#include <cctype>
#include <optional>

#include "core/ascii.h"
#include "core/error.h"
#include "core/json.h"
#include "tasks/image/reader.h"

namespace milrun::server::items {
namespace {

constexpr std::string_view kSpaces = " \t\r\n";
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
constexpr std::string_view kAsPlainText = "to send a text as it is, add the header 'Content-Type: text/plain'";

bool holds(std::string_view text, char letter) { return text.find(letter) != std::string_view::npos; }

std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

/// It may have line breaks, lack its padding, or use the alphabet for URLs.
std::optional<std::string> decode_base64(std::string_view text) {
  std::string digits(text);
  std::erase_if(digits, [](char letter) { return holds(kSpaces, letter); });
  digits.erase(digits.find_last_not_of('=') + 1);
  std::ranges::replace(digits, '-', '+');
  std::ranges::replace(digits, '_', '/');
  if (holds(digits, '=') || digits.size() % 4 == 1 || digits.size() > INT32_MAX - 3) return {};
  const size_t size = digits.size() * 3 / 4;
  digits.resize((digits.size() + 3) / 4 * 4, 'A');
  std::string bytes(digits.size() / 4 * 3, '\0');
  if (EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(digits.data()), static_cast<int>(digits.size())) < 0) {
    return {};
  }
  bytes.resize(size);
  return bytes;
}

/// What follows "data:TYPE;base64,", if the text starts so.
std::optional<std::string_view> data_of_url(std::string_view text) {
  const size_t comma = text.find(',');
  if (comma == std::string_view::npos || !same_letters(text.substr(0, 5), "data:")) return {};
  return lower_case(text.substr(0, comma)).ends_with(";base64") ? std::optional(text.substr(comma + 1)) : std::nullopt;
}

/// Nothing if the value is neither an image file nor the base64 of one.
std::optional<std::string> photo_in(std::string_view value) {
  if (tasks::is_image_file(value)) return std::string(value);
  const std::string_view text = trimmed(without_mark(value), kSpaces);
  std::optional<std::string> file = decode_base64(data_of_url(text).value_or(text));
  return file && tasks::is_image_file(*file) ? file : std::nullopt;
}

[[noreturn]] void refuse_photo(std::string_view place) {
  refuse(kBadRequest,
         "{} is not a {} file, nor the base64 of one. The server opens no path or URL: send the file itself, as with "
         "curl's --data-binary @FILE or -F file=@FILE",
         place, tasks::kImageFormats);
}

/// Without what editors and `echo` add to a file.
std::string text_of_file(std::string_view file) {
  const std::string_view text = without_mark(file);
  return std::string(text.substr(0, text.find_last_not_of("\r\n") + 1));
}

std::string text_in_base64(std::string_view value) {
  const std::optional<std::string> file = decode_base64(data_of_url(value).value_or(value));
  if (!file) refuse(kBadRequest, "the file is not valid base64; send a plain text in the field 'text'");
  return text_of_file(*file);
}

/// `curl -d` does not escape the plus signs of base64, and so they arrive as spaces.
std::string base64_in(const Form::Field& field) {
  std::string text(field.value);
  if (field.origin == Form::Origin::kUrl) std::ranges::replace(text, ' ', '+');
  return text;
}

std::string item_of(const Form::Field& field, Medium medium) {
  if (medium == Medium::kPhoto) {
    std::optional<std::string> photo =
        tasks::is_image_file(field.value) ? photo_in(field.value) : photo_in(base64_in(field));
    if (!photo) refuse_photo(fmt::format("'{}'", field.name));
    return std::move(*photo);
  }
  if (field.name == "file" && (field.is_json() || data_of_url(field.value))) return text_in_base64(base64_in(field));
  return field.is_json() ? std::string(field.value) : text_of_file(field.value);
}

bool looks_like_json(std::string_view body) {
  const std::string_view text = trimmed(without_mark(body), kSpaces);
  if (text.starts_with('[')) return is_valid_json(text);
  return text.starts_with('{') && (holds(text, ':') || is_valid_json(text));
}

bool looks_like_form(std::string_view body, const tasks::Strings& names) {
  const auto is_of_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; };
  const auto name_end = std::ranges::find_if_not(body, is_of_name);
  if (name_end != body.begin() && name_end != body.end() && *name_end == '=') return true;
  return std::ranges::any_of(names, [&](const std::string& name) { return body.find("&" + name + "=") != body.npos; });
}

/// curl calls any body URL-encoded, and encodes it only when asked to. Encoded text has no spaces, and a form of
/// that type has to be decoded.
void check_encoding(std::string_view body, bool is_form) {
  const bool has_spaces = body.find_first_of(kSpaces) < body.find_last_not_of(kSpaces);
  if (has_spaces == is_form && url_decoded(body) != body) {
    refuse(kBadRequest,
           "the body has a '+' or a '%' that may or may not be URL encoding; use curl's --data-urlencode text=..., or "
           "{}",
           kAsPlainText);
  }
}

void read_json(std::string_view body, Medium medium, Form& form) {
  if (medium == Medium::kPhoto) {
    // A shell pastes the lines of `base64` into a string as they are, which JSON does not allow.
    std::string line(body);
    std::ranges::replace_if(line, [](char letter) { return letter == '\r' || letter == '\n'; }, ' ');
    return form.add_json(line);
  }
  try {
    form.add_json(body);
  } catch (const Refusal& refusal) {
    refuse(kBadRequest, "{}; {}", refusal.what(), kAsPlainText);
  }
}

/// Returns the item if that is the whole body, and otherwise adds the body's fields to `form`.
std::optional<std::string> read_body(const Request& request, Medium medium, const tasks::Strings& names, Form& form) {
  const std::string_view body = request.body;
  const std::string type = lower_case(request.header("content-type"));
  const bool may_be_form = type.starts_with("application/x-www-form-urlencoded");
  if (body.empty()) return {};
  if (type.starts_with("multipart/")) {
    form.add_multipart(request);
    return {};
  }
  if (medium == Medium::kPhoto) {
    // Each format has zero bytes in its header, and `curl -d` drops them.
    if (may_be_form && tasks::is_image_file(body) && !holds(body, '\0'))
      refuse(kBadRequest, "the photo has lost bytes; send it with curl's --data-binary, not -d");
    if (std::optional<std::string> photo = photo_in(body)) return photo;
  } else if (type.starts_with("text/") || holds(body, '\0')) {
    return text_of_file(body);
  }
  if (type.starts_with("application/json") || looks_like_json(body)) {
    read_json(body, medium, form);
    return {};
  }
  if (medium == Medium::kText && data_of_url(body)) return text_in_base64(body);
  const bool is_form = may_be_form && looks_like_form(body, names);
  if (medium == Medium::kText && may_be_form) check_encoding(body, is_form);
  if (is_form) {
    form.add_url_encoded(body);
    return {};
  }
  if (medium == Medium::kPhoto) refuse_photo("the body");
  return text_of_file(body);
}

void check_text(std::string_view text) {
  if (holds(text, '\0')) {
    refuse(kBadRequest, "the model takes a text in UTF-8, and this {}",
           tasks::is_image_file(text) ? "is a photo" : "has zero bytes");
  }
  if (text.size() > kMaxTextBytes)
    refuse(kBadRequest, "the text has {} bytes, and the limit is {}", text.size(), kMaxTextBytes);
}

}  // namespace

std::string read_item(const Request& request, Medium medium, const tasks::OptionList& options) {
  const bool is_photo = medium == Medium::kPhoto;
  const tasks::Strings item_names =
      is_photo ? tasks::Strings{"image", "photo", "file"} : tasks::Strings{"text", "file"};
  tasks::Strings names = item_names;
  for (const tasks::Option& option : options) {
    if (option.rules.in_requests) names.push_back(option.keyword());
  }
  Form form;
  form.add_url_encoded(request.query);
  std::optional<std::string> item = read_body(request, medium, names, form);
  for (const Form::Field& field : form.fields()) {
    const tasks::Option* option = tasks::find_option(options, field.name);
    if (std::ranges::count(item_names, field.name) > 0) {
      if (field.is_blank()) continue;
      if (item) refuse(kBadRequest, "the request has more than one {}; send each alone", is_photo ? "photo" : "text");
      item = item_of(field, medium);
    } else if (std::ranges::count(names, field.name) == 0 && (option == nullptr || !option->rules.in_requests)) {
      refuse(kBadRequest, "the fields are {}; there is no field '{}'{}", quoted_list(names), field.name.substr(0, 100),
             is_photo ? "" : fmt::format("; {}", kAsPlainText));
    }
  }
  if (!item) {
    refuse(kBadRequest, "the request has no {}; send it as the body, or in the field '{}'", is_photo ? "photo" : "text",
           item_names[0]);
  }
  if (!is_photo) check_text(*item);
  form.set_options(options);
  return std::move(*item);
}

}  // namespace milrun::server::items
