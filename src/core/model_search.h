// Finds the models in a folder, on disk or elsewhere.
#pragma once

#include <algorithm>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/error.h"
#include "core/function_ref.h"

namespace milrun {

/// Whether the name ends in .mlmodelc, .mlpackage, .mlmodel or .mil.
inline bool has_model_extension(std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  return path.ends_with(".mlmodelc") || path.ends_with(".mlpackage") || path.ends_with(".mlmodel") ||
         path.ends_with(".mil");
}

inline std::string joined_path(const std::string& folder, const std::string& path) {
  return folder.empty() || path.empty() || folder.ends_with('/') ? folder + path : folder + "/" + path;
}

inline std::string first_few_quoted(std::vector<std::string> names) {
  constexpr size_t kShown = 12;
  const size_t hidden = names.size() - std::min(names.size(), kShown);
  names.resize(names.size() - hidden);
  return quoted_list(names) + (hidden > 0 ? fmt::format(" and {} more", hidden) : "");
}

/// The names in a folder on disk, sorted. A file has none.
inline std::vector<std::string> names_in_folder(const std::filesystem::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error))
    names.push_back(entry->path().filename());
  std::ranges::sort(names);
  return names;
}

/// Whether the file or folder at `path` is a model, in a tree that `has` describes.
inline bool is_model_at(const std::string& path, FunctionRef<bool(const std::string&)> has) {
  return has_model_extension(path) || has(joined_path(path, "model.mil")) || has(joined_path(path, "coremldata.bin")) ||
         has(joined_path(path, "Manifest.json"));
}

/// The paths of the outermost models at any depth, relative to `folder`; {""} if that is a model itself. `entries`
/// lists the folder at such a relative path.
inline std::vector<std::string> find_models(const std::string& folder, FunctionRef<bool(const std::string&)> has,
                                            FunctionRef<std::vector<std::string>(const std::string&)> entries) {
  constexpr int kMaxDepth = 16;
  std::vector<std::string> models;
  const auto visit = [&](const auto& self, const std::string& path) -> void {
    if (is_model_at(joined_path(folder, path), has)) return models.push_back(path);
    if (std::ranges::count(path, '/') == kMaxDepth) return;
    for (const std::string& entry : entries(path)) {
      if (!entry.starts_with('.') && entry != "__MACOSX") self(self, joined_path(path, entry));
    }
  };
  visit(visit, "");
  return models;
}

/// The same on disk.
inline std::vector<std::string> find_models(const std::string& folder) {
  std::error_code error;
  const auto has = [&](const std::string& path) { return std::filesystem::exists(path, error); };
  return find_models(folder, has, [&](const std::string& path) {
    // Links to other folders may form a circle.
    const bool is_link = !path.empty() && std::filesystem::is_symlink(joined_path(folder, path), error);
    return is_link ? std::vector<std::string>() : names_in_folder(joined_path(folder, path));
  });
}

/// `example` is the whole name of the first model.
[[noreturn]] inline void fail_to_choose(const std::string& folder, const std::vector<std::string>& models,
                                        const std::string& example) {
  fail_input("{} holds {} models: {}; name one, as in {}", folder, models.size(), first_few_quoted(models), example);
}

/// The one model that a folder on disk holds. Any other path stays as it is, but several models are an error.
inline std::string model_in_folder(const std::string& path) {
  const std::vector<std::string> models = path.empty() ? std::vector<std::string>() : find_models(path);
  if (models.size() > 1) fail_to_choose(path, models, joined_path(path, models[0]));
  return models.empty() ? path : joined_path(path, models[0]);
}

}  // namespace milrun
