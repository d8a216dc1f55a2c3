// The two JSON files that models carry.
#pragma once

#include <string>
#include <string_view>

#include "formats/description.h"

namespace milrun::formats {

inline constexpr const char* kManifestFile = "Manifest.json";

/// The path of the model that a package's Manifest.json names, relative to the package.
std::string root_model_path(std::string_view manifest);

/// A compiled bundle's metadata.json. It leaves shapes and defaults to the program's text.
ModelDescription read_metadata_json(std::string_view text);

}  // namespace milrun::formats
