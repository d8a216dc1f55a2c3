#include "core/error.h"

namespace milrun {

void throw_error(Error::Kind kind, fmt::string_view format, fmt::format_args args) {
  throw Error(kind, fmt::vformat(format, args));
}

void rethrow_at(std::string_view place, const Error& error) {
  throw Error(error.kind(), fmt::format("{}: {}", place, error.what()));
}

std::string quoted_list(std::span<const std::string> names) {
  std::string text;
  for (const std::string& name : names) text += fmt::format("{}'{}'", text.empty() ? "" : ", ", name);
  return text.empty() ? "none" : text;
}

}  // namespace milrun
