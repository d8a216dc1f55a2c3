#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "milrun/export.h"

namespace milrun {

/// The one exception type that milrun throws. Its message names the file, the place and the cause.
class MILRUN_API Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    kModel,        ///< The model is damaged, inconsistent or not supported.
    kInput,        ///< An input, state or argument does not fit the model.
    kEnvironment,  ///< A file cannot be read or written, or memory ran out.
    kCancelled,    ///< The caller asked for the call to stop.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace milrun
