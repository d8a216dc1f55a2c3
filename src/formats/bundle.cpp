#include "formats/bundle.h"

#include <system_error>

#include "core/error.h"

namespace milrun::formats {
namespace {

class Folder : public Bundle {
 public:
  explicit Folder(std::filesystem::path root) : root_(std::move(root)) {}

  bool has(const std::string& path) const override {
    std::error_code error;
    // A file that cannot be examined counts as present, so that opening it reports the real cause.
    return std::filesystem::status(root_ / path, error).type() != std::filesystem::file_type::not_found;
  }

  std::string name_of(const std::string& path) const override { return without_slash((root_ / path).string()); }

  SharedBytes contents(const std::string& path) const override { return map_file(root_ / path); }

 private:
  std::filesystem::path root_;
};

}  // namespace

SharedBytes Bundle::open(const std::string& path, std::string_view role) const {
  SharedBytes file = contents(path);
  if (is_lfs_pointer(file)) {
    fail("{} is a Git LFS pointer, not {}; run 'git lfs pull'", name_of(path), role);
  }
  return file;
}

std::shared_ptr<const Bundle> open_folder(const std::filesystem::path& folder) {
  return std::make_shared<Folder>(folder);
}

bool is_lfs_pointer(const SharedBytes& file) { return file.text().starts_with("version https://git-lfs"); }

std::string without_slash(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

bool stays_inside(std::string_view path) {
  return !path.empty() && !path.starts_with('/') && path.find('\0') == std::string_view::npos &&
         fmt::format("/{}/", path).find("/../") == std::string::npos;
}

}  // namespace milrun::formats
