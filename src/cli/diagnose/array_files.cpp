#include "cli/diagnose/array_files.h"

#include <algorithm>
#include <cstring>

#include "core/model_search.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

/// Those that are not hidden, with "2" before "10". None if `folder` is no folder.
std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  return entries;
}

bool is_npy(const fs::path& path) { return path.extension() == ".npy"; }

bool is_set(const fs::path& path) {
  return path.extension() == ".npz" || std::ranges::any_of(entries_of(path), is_npy);
}

}  // namespace

ArrayFiles open_arrays(const fs::path& path) {
  if (std::error_code error; fs::is_regular_file(path, error)) return formats::NpyRows::open(path);
  ArrayFiles arrays;
  for (const fs::path& file : entries_of(path)) {
    if (!is_npy(file)) continue;
    const ArrayFiles own = formats::NpyRows::open(file);
    if (!own.contains("")) fail_input("{}: it is not a .npy file", file.string());
    arrays[file.stem()] = own.at("");
  }
  return arrays;
}

std::vector<std::string> expand_sets(const std::string& argument) {
  std::vector<fs::path> sets = is_set(argument) ? std::vector<fs::path>() : entries_of(argument);
  std::erase_if(sets, [](const fs::path& path) { return !is_set(path); });
  if (sets.empty()) return {argument};
  return {sets.begin(), sets.end()};
}

bool is_saved_tensors(const std::string& path) {
  const std::vector<fs::path> entries = entries_of(path);
  const auto is_of_model = [](const fs::path& entry) {
    return entry.filename() == "model.mil" || entry.filename() == "Manifest.json";
  };
  if (std::ranges::any_of(entries, is_of_model)) return false;
  // A folder with a model often has sets of inputs for it too.
  return is_npy(path) || is_set(path) || (std::ranges::any_of(entries, is_set) && find_models(path).empty());
}

diagnose::Side saved_side(const std::string& path, const FunctionInfo& function, size_t samples) {
  const std::string label = function.classes ? function.classes->label_output : "";
  const auto open = [label](const fs::path& set) {
    std::error_code error;
    ArrayFiles arrays = fs::is_directory(set, error) ? open_arrays(set) : formats::NpyRows::open(set);
    if (arrays.empty()) fail_input("{} holds no array", set.string());
    if (arrays.contains("")) arrays = {{set.stem(), arrays.at("")}};
    arrays.erase(label);
    return arrays;
  };
  const std::vector<std::string> sets = expand_sets(path);
  const ArrayFiles first = open(sets[0]);
  const bool is_stack = sets.size() == 1 && samples > 1 && std::ranges::all_of(first, [&](const auto& entry) {
                          return !entry.second->shape().empty() && std::cmp_equal(entry.second->shape()[0], samples);
                        });
  return {.name = path, .saved_count = is_stack ? samples : sets.size(), .saved = [=](size_t index) {
            TensorMap tensors;
            for (const auto& [name, array] : is_stack ? first : open(sets[index]))
              tensors.set(name, is_stack ? array->row(static_cast<int64_t>(index)) : array->whole());
            return tensors;
          }};
}

}  // namespace milrun::cli
