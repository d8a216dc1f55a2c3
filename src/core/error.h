#pragma once

#include <fmt/core.h>

#include <span>
#include <string>
#include <string_view>

#include "milrun/error.h"

namespace milrun {

[[noreturn]] void throw_error(Error::Kind kind, fmt::string_view format, fmt::format_args args);

/// Reports a fault of the model. Say what was found, what was expected and what to do; callers add the place.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(Error::Kind::kModel, format, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail_input(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(Error::Kind::kInput, format, fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail_environment(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(Error::Kind::kEnvironment, format, fmt::make_format_args(args...));
}

/// Throws `error` again as "place: message".
[[noreturn]] void rethrow_at(std::string_view place, const Error& error);

/// "'a', 'b', 'c'", or "none".
std::string quoted_list(std::span<const std::string> names);

}  // namespace milrun
