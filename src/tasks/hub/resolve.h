// From the names that users give to local paths. A name is a path, or an "hf:" name (see name.h), whose files
// are fetched into the Hugging Face cache when they are asked for.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/model_search.h"

namespace milrun::tasks {

class Repository;

bool is_hub_name(std::string_view name);

/// Whether the cache has any file of this "hf:" name. It needs no network.
bool is_in_hub_cache(const std::string& name);

/// One model. A folder that holds a single model stands for that model.
std::filesystem::path resolve_model(const std::string& name);
/// The same, but only enough for `inspect` or for random weights.
std::filesystem::path resolve_model_without_weights(const std::string& name);

/// On the Hub, a name that keeps meaning today's commit when its branch moves. A path stays as it is.
std::string pinned_name(const std::string& name);

/// A folder of models and the files that go with them, on disk or on the Hub. Paths are relative to it, and "" is the
/// folder itself, which may also be one model or one file. Only `fetch` and `fetch_without_weights` download.
class ModelFolder {
 public:
  /// Throws if there is no such folder or file. With `has_alternative`, a Hub that fails is not waited for.
  explicit ModelFolder(const std::string& name, bool has_alternative = false);

  /// For messages. It is also a name that the constructor takes.
  std::string name_of(const std::string& path = "") const;

  bool has(const std::string& path) const;
  /// The names of the files and folders directly inside, sorted.
  std::vector<std::string> entries() const;
  /// The paths of the models at any depth, sorted; {""} if this is a model itself.
  std::vector<std::string> models() const;
  /// The path of the one model that this is or holds. Otherwise the error lists the choices.
  std::string only_model() const;
  /// The bytes of a file, or of all the files in a folder.
  std::int64_t size(const std::string& path) const;
  /// The folder above, unless this is the top of a repository or of the file system.
  std::optional<ModelFolder> parent() const;

  /// The local path of a file or a model, ready to open.
  std::filesystem::path fetch(const std::string& path = "") const;
  /// Enough of a model for `inspect`.
  std::filesystem::path fetch_without_weights(const std::string& path = "") const;

 private:
  ModelFolder(std::shared_ptr<const Repository> repository, std::string folder);

  std::string path_of(const std::string& path) const;
  std::vector<std::string> entries_in(const std::string& path) const;
  std::filesystem::path fetch_from_hub(const std::string& path, bool with_weights) const;
  [[noreturn]] void fail_as_missing(const std::string& path) const;

  std::shared_ptr<const Repository> repository_;  ///< Null for a folder on disk.
  std::string folder_;                            ///< On disk, or within the repository.
};

/// The one model of a folder; a model, or an archive, stands for itself.
ModelFolder only_model(const ModelFolder& folder);

}  // namespace milrun::tasks
