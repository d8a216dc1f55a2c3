// Forms sent as multipart/form-data (RFC 7578).
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/base/http.h"
#include "tasks/option.h"

namespace milrun::server {

class Form {
 public:
  /// The values point into the request's body. The names of files are never read.
  explicit Form(const Request& request);

  std::vector<std::string_view> all(std::string_view name) const;
  /// Throws Refusal if there are several.
  std::optional<std::string_view> find(std::string_view name) const;
  std::string_view at(std::string_view name) const;
  /// Sets each option that requests may set, if the form has a field for it.
  void set_options(const tasks::OptionList& options) const;

 private:
  std::vector<std::pair<std::string, std::string_view>> fields_;
};

}  // namespace milrun::server
