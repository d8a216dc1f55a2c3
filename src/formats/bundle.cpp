#include "formats/bundle.h"

#include <fstream>
#include <system_error>

#include "core/error.h"

namespace milrun::formats {
namespace {

constexpr size_t kPieceBytes = 1 << 20;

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

  void stream(const std::string& path, FunctionRef<void(std::string_view)> take) const override {
    std::ifstream file(root_ / path, std::ios::binary);
    std::string piece(kPieceBytes, '\0');
    while (file.read(piece.data(), kPieceBytes).gcount() > 0) take({piece.data(), static_cast<size_t>(file.gcount())});
    if (file.bad() || !file.eof()) fail_environment("cannot read {} to its end", name_of(path));
  }

 private:
  std::filesystem::path root_;
};

}  // namespace

void Bundle::stream(const std::string& path, FunctionRef<void(std::string_view)> take) const {
  const SharedBytes file = contents(path);
  for (size_t at = 0; at < file.bytes.size(); at += kPieceBytes) take(file.text().substr(at, kPieceBytes));
}

bool Bundle::is_readable(const std::string& path) const { return has(path) && !is_lfs_pointer(contents(path).text()); }

SharedBytes Bundle::open(const std::string& path, std::string_view role) const {
  SharedBytes file = contents(path);
  if (is_lfs_pointer(file.text())) {
    fail("{} is a Git LFS pointer, not {}; run 'git lfs pull'", name_of(path), role);
  }
  return file;
}

std::shared_ptr<const Bundle> open_folder(const std::filesystem::path& folder) {
  return std::make_shared<Folder>(folder);
}

std::string without_slash(std::string path) {
  while (path.size() > 1 && path.ends_with('/')) path.pop_back();
  return path;
}

bool stays_inside(std::string_view path) {
  return !path.empty() && !path.starts_with('/') && path.find('\0') == std::string_view::npos &&
         fmt::format("/{}/", path).find("/../") == std::string::npos;
}

}  // namespace milrun::formats
