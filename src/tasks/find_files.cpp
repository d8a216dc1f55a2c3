#include "tasks/find_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <span>

#include "core/ascii.h"
#include "core/error.h"
#include "tasks/audio/extensions.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;

/// `above` holds the folders that lead here, so that a link to one of them is not followed for ever.
void search(const fs::path& folder, const std::vector<std::string>& extensions, std::set<fs::path> above,
            std::map<fs::path, int>& visits, std::vector<Found>& files) {
  // With two links from each folder to the next, the paths double at every depth.
  constexpr int kMostVisits = 100;
  std::error_code error;
  const fs::path real = fs::canonical(folder, error);
  if (!above.insert(real).second) return;
  if (!error && ++visits[real] > kMostVisits)
    fail_input("links lead to {} by more than {} paths", real.string(), kMostVisits);
  std::set<fs::path> paths;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator(); entry.increment(error))
    paths.insert(entry->path());
  if (error) files.push_back({folder, "cannot read this folder: " + error.message()});
  for (const fs::path& path : paths) {
    if (path.filename().string().starts_with('.') || path.filename() == "__MACOSX") continue;
    if (fs::is_directory(path, error)) {
      search(path, extensions, above, visits, files);
    } else if (std::ranges::count(extensions, lower_case(path.extension().string())) > 0 && !is_source_code(path)) {
      files.push_back(
          {path, fs::is_other(path, error) ? "it is a pipe or a device, which is read only if it is named" : ""});
    }
  }
}

}  // namespace

std::vector<Found> files_in(const std::string& folder, const std::vector<std::string>& extensions) {
  std::vector<Found> files;
  std::map<fs::path, int> visits;
  search(folder, extensions, {}, visits, files);
  if (!files.empty()) return files;
  constexpr size_t kShown = 6;
  const auto shown = std::span(extensions).first(std::min(extensions.size(), kShown));
  return {{folder, fmt::format("no file in this folder ends in {}{}", fmt::join(shown, ", "),
                               extensions.size() > kShown ? " or the like" : "")}};
}

}  // namespace milrun::tasks
