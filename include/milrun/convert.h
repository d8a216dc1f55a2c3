#pragma once

#include <filesystem>
#include <functional>

#include "milrun/export.h"

namespace milrun {

struct ConvertOptions {
  /// Lets the result replace a model that is at the destination. Nothing else is ever replaced.
  bool overwrite = false;
  /// Asked while the weights are copied. If it returns true, the conversion throws Error::Kind::kCancelled.
  std::function<bool()> cancelled;
};

/// Writes any model that opens as a .mlpackage or a .mlmodelc, whichever `destination` ends in. The result appears
/// whole or not at all.
MILRUN_API void convert(const std::filesystem::path& source, const std::filesystem::path& destination,
                        const ConvertOptions& options = {});

}  // namespace milrun
