#include "tasks/hub/resolve.h"

#include <algorithm>

#include "core/error.h"

namespace milrun::tasks {

namespace fs = std::filesystem;

bool is_hub_name(std::string_view name) { return name.starts_with("hf:"); }

bool has_model_extension(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  return path.ends_with(".mlmodelc") || path.ends_with(".mlpackage") || path.ends_with(".mlmodel") ||
         path.ends_with(".mil");
}

fs::path resolve_model(const std::string& name) { return name; }

fs::path fetch_file(const std::string& repository, const std::string& path) {
  fail_environment("cannot fetch {} of hf:{}: this build cannot download", path, repository);
}

ModelFolder::ModelFolder(const std::string& name) : folder_(name) {
  std::error_code error;
  if (!fs::exists(fs::status(name, error))) fail_environment("cannot read {}: {}", name, error.message());
}

std::string ModelFolder::path_of(const std::string& path) const {
  if (path.empty() || folder_.empty()) return folder_ + path;
  return folder_ + (folder_.ends_with('/') ? "" : "/") + path;
}

std::string ModelFolder::name_of(const std::string& path) const { return path_of(path); }

bool ModelFolder::has(const std::string& path) const {
  std::error_code error;
  return fs::exists(path_of(path), error);
}

std::vector<std::string> ModelFolder::entries() const {
  std::vector<std::string> names;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, error))
    names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

std::vector<std::string> ModelFolder::models() const {
  if (has_model_extension(folder_) || has("model.mil") || has("Manifest.json")) return {""};
  std::vector<std::string> paths;
  for (const std::string& entry : entries()) {
    for (const std::string& model : ModelFolder(path_of(entry)).models())
      paths.push_back(model.empty() ? entry : entry + "/" + model);
  }
  return paths;
}

std::optional<ModelFolder> ModelFolder::parent() const {
  const fs::path folder = (fs::absolute(folder_) / "").lexically_normal().parent_path();
  if (!folder.has_relative_path()) return std::nullopt;
  return ModelFolder(folder.parent_path());
}

fs::path ModelFolder::fetch(const std::string& path) const { return path_of(path); }

fs::path ModelFolder::fetch_without_weights(const std::string& path) const { return path_of(path); }

}  // namespace milrun::tasks
