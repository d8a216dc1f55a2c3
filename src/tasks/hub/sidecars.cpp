#include "tasks/hub/sidecars.h"

namespace milrun::tasks {

JsonDocument read_sidecar(std::span<const ModelFolder> folders, const std::string& file) {
  for (const ModelFolder& folder : folders) {
    if (folder.has(file)) return JsonDocument::read(folder.fetch(file), folder.name_of(file));
  }
  return {};
}

std::int64_t limit_of(JsonView json) {
  const double limit = json.number_or(0);
  return limit >= 1 && limit <= INT32_MAX ? static_cast<std::int64_t>(limit) : INT64_MAX;
}

}  // namespace milrun::tasks
