// Arrays in .npy and .npz files and in folders of them, as `check` and `compare` take them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "diagnose/compare/compare.h"
#include "formats/npy_rows.h"

namespace milrun::cli {

using ArrayFiles = std::map<std::string, std::shared_ptr<formats::NpyRows>>;

/// Those of a .npz file by their names, or the .npy files of a folder by their stems. A lone .npy file has the empty
/// name. None for any other path.
ArrayFiles open_arrays(const std::filesystem::path& path);

/// The sets in a folder of folders or .npz files, with "2" before "10". Otherwise the argument itself.
std::vector<std::string> expand_sets(const std::string& argument);

/// Whether the path is a .npy or .npz file, or a folder of them, or a folder of such sets.
bool is_saved_tensors(const std::string& path);

/// One set is split along its first axis, if that has an index for each of several samples. A classifier's label, which
/// is no tensor, is left out.
diagnose::Side saved_side(const std::string& path, const FunctionInfo& function, size_t samples);

}  // namespace milrun::cli
