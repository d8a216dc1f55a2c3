#include "core/cgroup.h"

#include <fmt/core.h>

#include <fstream>

namespace milrun {

std::vector<std::string> cgroup_folders(std::string_view controller) {
  const std::string unified = "/sys/fs/cgroup";
  const std::string own = fmt::format("{}/{}", unified, controller);
  // A container sees its cgroup at the top, whatever its path is said to be.
  std::vector<std::string> folders = {unified, own};
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    // "ID:CONTROLLERS:/PATH", with no controllers in version 2.
    const size_t list = line.find(':') + 1;
    const size_t list_end = line.find(":/", list);
    if (list_end == std::string::npos) continue;
    const std::string controllers = fmt::format(",{},", line.substr(list, list_end - list));
    const bool is_unified = list_end == list;
    if (!is_unified && controllers.find(fmt::format(",{},", controller)) == std::string::npos) continue;
    for (std::string path = line.substr(list_end + 1); path.size() > 1; path.erase(path.rfind('/')))
      folders.push_back((is_unified ? unified : own) + path);
  }
  return folders;
}

}  // namespace milrun
