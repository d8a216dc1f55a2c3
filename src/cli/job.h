// Tells one job from another by its command line and by the files that it reads.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/mark.h"

namespace CLI {
class App;
}

namespace milrun::cli {

struct CallArguments;

/// The command, its options and its model's name, which is the first positional argument.
Job job_of(const CLI::App& command);
/// The same for `run` and `check`, whose source is their inputs.
Job job_of(const CLI::App& command, const CallArguments& arguments);

/// The files that are mapped between these two calls count as the model: programs, weights, tokenizer and settings,
/// wherever they were found. The second returns one version for all their contents.
void start_noting_model_files();
std::string finish_noting_model_files();

/// Stays the same while a file is edited in place or renamed. A new file of the same name has another.
std::uint32_t file_identity(const std::filesystem::path& path);

/// The file or folder of an argument of -i, which may start with "NAME=". Empty if it names none.
std::filesystem::path path_of_input(const std::string& argument);

/// Without "." and "..", but with links left as they are.
std::filesystem::path absolute_path(const std::filesystem::path& path);

/// An Origin's name for several things, of a bounded length.
std::string joint_name(const std::vector<std::string>& names);

}  // namespace milrun::cli
