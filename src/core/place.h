#pragma once

#include <string_view>

#include "core/error.h"

namespace milrun {

/// Returns what `work` does, and puts "place: " before the message of an error that it throws.
template <class Work>
auto at_place(std::string_view place, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    rethrow_at(place, error);
  }
}

}  // namespace milrun
