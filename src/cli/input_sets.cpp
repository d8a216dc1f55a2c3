#include "cli/input_sets.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>

#include "cli/call_setup.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "formats/npy.h"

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

/// The sets in a folder of sets, or else the argument itself.
std::vector<std::string> expand(const std::string& argument) {
  std::vector<fs::path> sets = is_set(argument) ? std::vector<fs::path>() : entries_of(argument);
  std::erase_if(sets, [](const fs::path& path) { return !is_set(path); });
  if (sets.empty()) return {argument};
  return {sets.begin(), sets.end()};
}

struct Given {
  std::string argument;
  Tensor tensor;
};

}  // namespace

std::vector<diagnose::InputSet> gather_input_sets(const Model& model, const CallArguments& arguments) {
  std::map<std::string, std::vector<Given>> columns;
  size_t count = 1;
  for (const std::string& written : arguments.inputs) {
    for (const std::string& argument : expand(written)) {
      for (const auto& [name, tensor] : read_input(model, arguments, argument)) {
        columns[name].push_back({argument, tensor});
        count = std::max(count, columns[name].size());
      }
    }
  }
  std::vector<diagnose::InputSet> sets(count);
  CallArguments of_set = arguments;
  for (size_t i = 0; i < count; ++i) {
    for (const auto& [name, column] : columns) {
      if (column.size() != 1 && column.size() != count)
        fail_input("input '{}' is given {} times, and there are {} input sets; give it once, or for each", name,
                   column.size(), count);
      sets[i].tensors.set(name, column[i % column.size()].tensor);
      if (column.size() > 1 && sets[i].name.empty()) sets[i].name = column[i].argument;
    }
    of_set.options.seed = arguments.options.seed + i;
    sets[i].tensors = complete_inputs(model, of_set, std::move(sets[i].tensors));
  }
  return sets;
}

bool is_saved_tensors(const std::string& path) {
  const std::vector<fs::path> entries = entries_of(path);
  const auto is_of_model = [](const fs::path& entry) {
    return entry.filename() == "model.mil" || entry.filename() == "Manifest.json";
  };
  if (std::ranges::any_of(entries, is_of_model)) return false;
  return is_npy(path) || is_set(path) || std::ranges::any_of(entries, is_set);
}

std::vector<TensorMap> read_saved_tensors(const std::string& path, const FunctionInfo& function) {
  std::vector<TensorMap> sets;
  for (const fs::path set : expand(path)) {
    TensorMap& tensors = sets.emplace_back();
    if (set.extension() == ".npz") tensors = formats::read_npz(set).arrays;
    for (const fs::path& file : is_npy(set) ? std::vector{set} : entries_of(set)) {
      if (!is_npy(file) || (function.classes && file.stem() == function.classes->label_output)) continue;
      const SharedBytes bytes = map_file(file);
      at_place(file.string(), [&] { tensors.set(file.stem().string(), formats::parse_npy(bytes.text())); });
    }
  }
  return sets;
}

}  // namespace milrun::cli
