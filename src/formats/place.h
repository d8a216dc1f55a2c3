#pragma once

#include <string_view>

#include "core/error.h"
#include "core/function_ref.h"

namespace milrun::formats {

/// Runs `action`, and puts "place: " before the message of an error that it throws.
inline void at_place(std::string_view place, FunctionRef<void()> action) {
  try {
    action();
  } catch (const Error& error) {
    rethrow_at(place, error);
  }
}

}  // namespace milrun::formats
