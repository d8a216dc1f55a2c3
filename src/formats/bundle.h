// The files of a model, wherever they are kept.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "core/mapped_file.h"

namespace milrun::formats {

/// A tree of files. Paths are relative to its root, with "/" between their parts.
class Bundle {
 public:
  virtual ~Bundle() = default;

  virtual bool has(const std::string& path) const = 0;
  /// The file's name in messages.
  virtual std::string name_of(const std::string& path) const = 0;
  virtual SharedBytes contents(const std::string& path) const = 0;
  /// Gives the contents in pieces. For a file on disk, only one piece is in memory at a time.
  virtual void stream(const std::string& path, FunctionRef<void(std::string_view)> take) const;

  /// False also for a Git LFS pointer, which a clone without Git LFS has in the place of each binary file.
  bool is_readable(const std::string& path) const;

  /// The contents, unless they are a Git LFS pointer. `role`, such as "the weights", says what was expected.
  SharedBytes open(const std::string& path, std::string_view role) const;
};

/// Links inside the folder are followed, but never resolved to find their neighbours: a Hugging Face cache links each
/// file of a bundle to a blob elsewhere.
std::shared_ptr<const Bundle> open_folder(const std::filesystem::path& folder);

/// Whether a path that a file names can only lead down from its folder.
bool stays_inside(std::string_view path);

/// The path without the slashes that end it.
std::string without_slash(std::string path);

}  // namespace milrun::formats
