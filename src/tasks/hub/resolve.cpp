#include "tasks/hub/resolve.h"

namespace milrun::tasks {

std::filesystem::path resolve_model(const std::string& name) { return name; }

}  // namespace milrun::tasks
