// Sidecar files: the JSON that goes with a model, such as its config.json.
#pragma once

#include <span>
#include <string>

#include "core/json.h"
#include "tasks/hub/resolve.h"

namespace milrun::tasks {

/// From the first folder that has the file. Its root is null if none does. Errors about its values name it.
JsonDocument read_sidecar(std::span<const ModelFolder> folders, const std::string& file);

/// No limit, which files write as null, as -1 or as 1e30, is INT64_MAX.
std::int64_t limit_of(JsonView json);

}  // namespace milrun::tasks
