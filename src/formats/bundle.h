// The files of a model, wherever they are kept.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/mapped_file.h"

namespace milrun::formats {

/// A tree of files. Paths are relative to its root, with "/" between their parts.
class Bundle {
 public:
  virtual ~Bundle() = default;

  virtual bool has(const std::string& path) const = 0;
  /// The file's name in messages.
  virtual std::string name_of(const std::string& path) const = 0;

  /// A file's contents. `role`, such as "the weights", says in an error what it should have held.
  SharedBytes open(const std::string& path, std::string_view role) const;

 private:
  virtual SharedBytes contents(const std::string& path) const = 0;
};

/// Links inside the folder are followed, but never resolved to find their neighbours: a Hugging Face cache links each
/// file of a bundle to a blob elsewhere.
std::shared_ptr<const Bundle> open_folder(const std::filesystem::path& folder);

/// Whether a path that a file names can only lead down from its folder.
bool stays_inside(std::string_view path);

}  // namespace milrun::formats
