#include "tasks/text/configuration.h"

namespace milrun::tasks {

JsonDocument read_configuration(std::span<const ModelFolder> folders, const std::string& file) {
  for (const ModelFolder& folder : folders) {
    if (folder.has(file)) return JsonDocument::read(folder.fetch(file), folder.name_of(file));
  }
  return {};
}

}  // namespace milrun::tasks
