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

  std::string name_of(const std::string& path) const override { return (root_ / path).string(); }

 private:
  SharedBytes contents(const std::string& path) const override { return map_file(root_ / path); }

  std::filesystem::path root_;
};

}  // namespace

SharedBytes Bundle::open(const std::string& path, std::string_view role) const {
  SharedBytes file = contents(path);
  if (file.text().starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not {}; run 'git lfs pull'", name_of(path), role);
  }
  return file;
}

std::shared_ptr<const Bundle> open_folder(const std::filesystem::path& folder) {
  return std::make_shared<Folder>(folder);
}

bool stays_inside(std::string_view path) {
  return !path.empty() && !path.starts_with('/') && path.find('\0') == std::string_view::npos &&
         fmt::format("/{}/", path).find("/../") == std::string::npos;
}

}  // namespace milrun::formats
