// One input of the fuzzer stands for a few files. A line "-- NAME --" starts each; what comes before the first such
// line is the target's usual file.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::fuzz {

struct File {
  std::string name;
  std::string contents;
};

/// The first is what the target opens.
using Files = std::vector<File>;

Files unpack(std::string_view input, std::string_view usual_name);
std::string pack(const Files& files);

/// Null if there is none.
const std::string* contents_of(const Files& files, std::string_view name);

/// A folder in memory, which is removed with everything in it.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  /// Leaves these files in the folder, and no others.
  const std::filesystem::path& fill(const Files& files);

 private:
  std::filesystem::path path_;
  std::set<std::string> names_;
};

}  // namespace milrun::fuzz
