// The recordings, photos or texts in a folder.
#pragma once

#include <string>
#include <vector>

namespace milrun::tasks {

struct Found {
  std::string path;
  std::string problem;  ///< Why it cannot be worked on, if so.
};

/// Those with one of the extensions, such as ".wav", at any depth and in order of name, without hidden ones. If there
/// are none, the one result is the folder, with that as its problem.
std::vector<Found> files_in(const std::string& folder, const std::vector<std::string>& extensions);

}  // namespace milrun::tasks
