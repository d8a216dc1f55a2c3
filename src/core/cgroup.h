#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace milrun {

/// The folders whose files may limit this process's use of `controller`, such as "cpu": those of its cgroup and of all
/// above it, in both versions of the interface. Some may not exist.
std::vector<std::string> cgroup_folders(std::string_view controller);

}  // namespace milrun
