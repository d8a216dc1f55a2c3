#pragma once

#include <filesystem>
#include <string>

namespace milrun::tasks {

/// What the environment says, by the variables and defaults of huggingface_hub where it has them.
struct HubSettings {
  std::filesystem::path cache;
  std::string endpoint;  ///< Without a slash at its end.
  std::string token;
  std::string offline_by;  ///< The variable that forbids the network, if one does.
  bool shows_progress = true;
  long listing_timeout_s = 0;
  long download_timeout_s = 0;
  long max_wait_s = 0;       ///< The longest wait before a retry.
  std::string certificates;  ///< A file or a folder. Empty leaves it to libcurl.

  static HubSettings from_environment();
};

}  // namespace milrun::tasks
