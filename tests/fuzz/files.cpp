#include "fuzz/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>

#include "formats/bundle.h"

namespace milrun::fuzz {
namespace {

constexpr std::string_view kBeforeName = "\n-- ";
constexpr std::string_view kAfterName = " --\n";

}  // namespace

Files unpack(std::string_view input, std::string_view usual_name) {
  const std::string text = input.starts_with(kBeforeName.substr(1)) ? '\n' + std::string(input) : std::string(input);
  Files files{{std::string(usual_name), ""}};
  for (size_t at = 0;;) {
    const size_t header = text.find(kBeforeName, at);
    const size_t name_end = header == std::string::npos ? header : text.find(kAfterName, header + kBeforeName.size());
    files.back().contents = text.substr(at, name_end == std::string::npos ? name_end : header - at);
    if (name_end == std::string::npos) return files;
    if (header == 0) files.clear();
    files.push_back({text.substr(header + kBeforeName.size(), name_end - header - kBeforeName.size()), ""});
    at = name_end + kAfterName.size();
  }
}

std::string pack(const Files& files) {
  std::string text;
  for (const File& file : files) text.append(kBeforeName).append(file.name).append(kAfterName).append(file.contents);
  return text.substr(1);
}

const std::string* contents_of(const Files& files, std::string_view name) {
  const auto found = std::ranges::find(files, name, &File::name);
  return found == files.end() ? nullptr : &found->contents;
}

Folder::Folder() {
  std::string name = "/dev/shm/milrun-fuzz-" + std::to_string(getpid()) + "-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

Folder::~Folder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

const std::filesystem::path& Folder::fill(const Files& files) {
  std::set<std::string> names;
  for (const File& file : files) {
    if (formats::stays_inside(file.name)) names.insert(file.name);
  }
  std::error_code ignored;
  if (names != names_) {
    std::filesystem::remove_all(path_);
    std::filesystem::create_directory(path_);
    for (const std::string& name : names) std::filesystem::create_directories((path_ / name).parent_path(), ignored);
    names_ = names;
  }
  for (const File& file : files) {
    if (!names.contains(file.name)) continue;
    // A mutated name may be one that no file can have. The target then finds the file missing.
    const int descriptor = open((path_ / file.name).c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (descriptor < 0) continue;
    const bool is_whole = write(descriptor, file.contents.data(), file.contents.size()) == std::ssize(file.contents);
    close(descriptor);
    if (!is_whole) throw std::system_error(errno, std::generic_category(), file.name);
  }
  return path_;
}

}  // namespace milrun::fuzz
