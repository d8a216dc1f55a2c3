// The named fields of a request: from multipart/form-data (RFC 7578), from a query or a URL-encoded form, or from JSON.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/base/http.h"
#include "tasks/option.h"

namespace milrun::server {

class Form {
 public:
  enum class Origin : std::uint8_t { kMultipart, kUrl, kJson, kJsonList };

  struct Field {
    std::string name;
    std::string_view value;
    Origin origin;

    bool is_json() const { return origin == Origin::kJson || origin == Origin::kJsonList; }
    /// A browser also sends the fields that were not filled in.
    bool is_blank() const { return value.empty() && !is_json(); }
  };

  Form() = default;
  Form(const Form&) = delete;
  Form& operator=(const Form&) = delete;

  /// The values point into the request's body. The names of files are never read.
  void add_multipart(const Request& request);
  void add_url_encoded(std::string_view text);
  /// An object of strings, numbers and booleans. A list of those gives a field for each element, and null gives none.
  void add_json(std::string_view text);

  const std::vector<Field>& fields() const { return fields_; }
  std::vector<std::string_view> all(std::string_view name) const;
  /// Throws Refusal if there are several.
  std::optional<std::string_view> find(std::string_view name) const;
  std::string_view at(std::string_view name) const;
  /// Sets each option that requests may set, if the form has a field for it, named as in Python or in the command.
  void set_options(const tasks::OptionList& options) const;

 private:
  void add(std::string name, std::string_view value, Origin origin);
  std::vector<const Field*> fields_for(const tasks::Option& option) const;

  std::vector<Field> fields_;
  std::deque<std::string> decoded_;  ///< The values that are not in the body as they are.
};

}  // namespace milrun::server
