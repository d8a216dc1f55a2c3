// From the names that users give to local paths.
#pragma once

#include <filesystem>
#include <string>

namespace milrun::tasks {

/// A path stays as it is. "hf:OWNER/REPO[/FOLDER][@REVISION]" is fetched into the Hugging Face cache.
std::filesystem::path resolve_model(const std::string& name);

}  // namespace milrun::tasks
