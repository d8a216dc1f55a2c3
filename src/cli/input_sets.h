// The inputs of several calls, and tensors that were saved.
#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "diagnose/lane.h"

namespace milrun::cli {

/// An input that is given several times makes as many sets, and one that is given once is in all of them. A folder of
/// folders or .npz files stands for those, in the natural order of their names.
std::vector<diagnose::InputSet> gather_input_sets(const Model& model, const CallArguments& arguments);

/// Whether the path is a .npy or .npz file, or a folder of them, or a folder of such sets.
bool is_saved_tensors(const std::string& path);

/// One map for each set at such a path. A classifier's label, which is no tensor, is left out.
std::vector<TensorMap> read_saved_tensors(const std::string& path, const FunctionInfo& function);

}  // namespace milrun::cli
