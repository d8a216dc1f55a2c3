#pragma once

#include <filesystem>
#include <vector>

#include "cli/commands.h"
#include "cli/job_outputs.h"

namespace milrun::cli {

/// The arrays in the output folder that `compare` would take for this run's, and that it does not write. They must go,
/// so this throws if `job` may not replace one.
std::vector<std::filesystem::path> find_old_taps(const FunctionInfo& function, const TensorMap& outputs,
                                                 const RunArguments& arguments, const JobOutputs& job);

}  // namespace milrun::cli
