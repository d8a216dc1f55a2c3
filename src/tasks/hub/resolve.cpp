#include "tasks/hub/resolve.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/other_formats.h"
#include "core/place.h"
#include "tasks/hub/repository.h"
#include "tasks/hub/session.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<std::string>;

std::string folder_of(const std::string& path) { return fs::path(path).parent_path(); }

/// The files at any depth in a folder, relative to it.
Paths files_in(const Repository& repository, const std::string& folder) {
  const std::string prefix = folder.empty() ? "" : folder + "/";
  const Listing& files = repository.files();
  Paths paths;
  for (auto file = files.lower_bound(prefix); file != files.end() && file->first.starts_with(prefix); ++file)
    paths.push_back(file->first.substr(prefix.size()));
  return paths;
}

bool is_in(const Repository& repository, const std::string& path) {
  const Listing& files = repository.files();
  const auto inside = files.lower_bound(path + "/");
  return path.empty() || files.contains(path) || (inside != files.end() && inside->first.starts_with(path + "/"));
}

/// Of a file in a model's folder: whether it describes the model.
bool is_description(const fs::path& path) {
  static const std::set<fs::path> kNames = {"coremldata.bin", "metadata.json", "Manifest.json", "model.espresso.net"};
  return kNames.contains(path.filename()) || has_model_extension(path.string());
}

bool is_weight_file(const fs::path& path) {
  return path.parent_path().filename() == "weights" && path.extension() == ".bin";
}

}  // namespace

bool is_hub_name(std::string_view name) { return name.starts_with(kHubPrefix); }

bool is_in_hub_cache(const std::string& name) {
  return at_place(name, [&] { return Repository::is_cached(HubName::parse(name)); });
}

fs::path resolve_model(const std::string& name) {
  if (!is_hub_name(name)) return model_in_folder(name);
  const ModelFolder folder(name);
  return folder.fetch(folder.only_model());
}

fs::path resolve_model_without_weights(const std::string& name) {
  if (!is_hub_name(name)) return model_in_folder(name);
  const ModelFolder folder(name);
  return folder.fetch_without_weights(folder.only_model());
}

std::string pinned_name(const std::string& name) {
  if (!is_hub_name(name)) return name;
  return at_place(name, [&] {
    HubName parts = HubName::parse(name);
    parts.revision = HubSession::open(parts, false)->commit();
    return parts.text();
  });
}

ModelFolder::ModelFolder(std::shared_ptr<const Repository> repository, std::string folder)
    : repository_(std::move(repository)), folder_(std::move(folder)) {}

ModelFolder::ModelFolder(const std::string& name, bool has_alternative) : folder_(name) {
  if (!is_hub_name(name)) {
    std::error_code error;
    if (!fs::exists(fs::status(name, error))) fail_environment("cannot read {}: {}", name, error.message());
    // A folder of Core ML models may well be named after the ONNX model that they come from.
    const std::string_view format = other_format_of(name);
    if (!format.empty() && !(format == kOnnxModel && fs::is_directory(name, error))) fail("{} is {}", name, format);
    return;
  }
  at_place(name, [&] {
    const HubName parts = HubName::parse(name);
    repository_ = HubSession::open(parts, has_alternative);
    folder_ = parts.path;
  });
  if (!has("")) fail_as_missing("");
  if (const std::string_view format = other_format_of(folder_); !format.empty()) fail("{} is {}", name, format);
}

void ModelFolder::fail_as_missing(const std::string& path) const {
  if (!repository_->knows_all_files())
    fail_environment("{} is not in the cache, and {}", name_of(path), repository_->offline_cause());
  ModelFolder above(repository_, folder_of(path_of(path)));
  while (!above.has("")) above.folder_ = folder_of(above.folder_);
  fail_input("there is no {}; {} holds {}", name_of(path), above.name_of(), first_few_quoted(above.entries()));
}

std::string ModelFolder::path_of(const std::string& path) const { return joined_path(folder_, path); }

std::string ModelFolder::name_of(const std::string& path) const {
  return repository_ ? repository_->name_of(path_of(path)) : path_of(path);
}

bool ModelFolder::has(const std::string& path) const {
  const std::string whole = path_of(path);
  std::error_code error;
  return repository_ ? is_in(*repository_, whole) : fs::exists(whole, error);
}

Paths ModelFolder::entries_in(const std::string& path) const {
  if (!repository_) return names_in_folder(path_of(path));
  std::set<std::string> names;
  for (const std::string& file : files_in(*repository_, path_of(path))) names.insert(file.substr(0, file.find('/')));
  return {names.begin(), names.end()};
}

Paths ModelFolder::entries() const { return entries_in(""); }

Paths ModelFolder::models() const {
  if (!repository_) return find_models(folder_);
  return find_models(
      folder_, [&](const std::string& whole) { return is_in(*repository_, whole); },
      [&](const std::string& path) { return entries_in(path); });
}

std::string ModelFolder::only_model() const {
  const Paths found = models();
  const Paths inside = entries();
  // A file of any name may be a model, or an archive of one.
  if (found.empty() && inside.empty() && !folder_.empty()) return "";
  if (found.empty()) {
    const auto other =
        std::ranges::find_if(inside, [](const std::string& entry) { return !other_format_of(entry).empty(); });
    fail("{} holds no Core ML model, only {}{}", name_of(), first_few_quoted(inside),
         other == inside.end() ? "" : fmt::format(". '{}' is {}", *other, other_format_of(*other)));
  }
  if (found.size() > 1) fail_to_choose(name_of(), found, name_of(found[0]));
  return found[0];
}

std::int64_t ModelFolder::size(const std::string& path) const {
  const std::string whole = path_of(path);
  std::uint64_t bytes = 0;
  if (repository_) {
    const Listing& files = repository_->files();
    if (files.contains(whole)) return files.at(whole).size;
    for (const std::string& file : files_in(*repository_, whole)) bytes += files.at(joined_path(whole, file)).size;
    return static_cast<std::int64_t>(bytes);
  }
  const auto add = [&](const fs::path& file) {
    std::error_code is_no_file;
    const std::uintmax_t size = fs::file_size(file, is_no_file);
    if (!is_no_file) bytes += size;
  };
  add(whole);
  std::error_code error;
  for (fs::recursive_directory_iterator entry(whole, error), end; !error && entry != end; entry.increment(error))
    add(entry->path());
  return static_cast<std::int64_t>(bytes);
}

std::optional<ModelFolder> ModelFolder::parent() const {
  if (repository_) return folder_.empty() ? std::nullopt : std::optional(ModelFolder(repository_, folder_of(folder_)));
  const fs::path folder = (fs::absolute(folder_) / "").lexically_normal().parent_path();
  return folder.has_relative_path() ? std::optional(ModelFolder(nullptr, folder.parent_path())) : std::nullopt;
}

fs::path ModelFolder::fetch_from_hub(const std::string& path, bool with_weights) const {
  if (!has(path)) fail_as_missing(path);
  const std::string whole = path_of(path);
  Paths needed;
  if (repository_->files().contains(whole)) {
    needed.push_back(whole);
    // A program names its weights from the folder that it is in.
    const std::string weights = joined_path(folder_of(whole), "weights");
    for (const std::string& file : files_in(*repository_, weights)) {
      if (with_weights && has_model_extension(whole) && is_weight_file(joined_path(weights, file)))
        needed.push_back(joined_path(weights, file));
    }
  }
  // A model at the top of a repository may lie among files that are no part of it.
  const bool is_among_others =
      !has_model_extension(whole) && is_model_at(path, [&](const std::string& file) { return has(file); });
  for (const std::string& file : files_in(*repository_, whole)) {
    if (fs::path(file).parent_path().filename() == "analytics") continue;
    if (is_description(file) || (with_weights && (is_weight_file(file) || !is_among_others)))
      needed.push_back(joined_path(whole, file));
  }
  repository_->fetch(needed);
  return whole.empty() ? repository_->snapshot() : repository_->snapshot() / whole;
}

fs::path ModelFolder::fetch(const std::string& path) const {
  return repository_ ? fetch_from_hub(path, true) : fs::path(path_of(path));
}

fs::path ModelFolder::fetch_without_weights(const std::string& path) const {
  return repository_ ? fetch_from_hub(path, false) : fs::path(path_of(path));
}

ModelFolder only_model(const ModelFolder& folder) {
  const std::string path = folder.only_model();
  return path.empty() ? folder : ModelFolder(folder.name_of(path));
}

}  // namespace milrun::tasks
