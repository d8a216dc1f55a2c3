// Tells one job from another by its command line and by the files that it reads.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "tasks/option.h"

namespace milrun::cli {

/// A model or a source of inputs. Two are the same if their names or their versions are, so a file may be edited or
/// moved, but not both. An empty name or version matches nothing.
struct Origin {
  std::string name;
  std::string version;
  /// Of recordings: the sorted identities of their files. A mark keeps the first few.
  std::vector<std::uint32_t> files;
};

/// One command line's work.
struct Job {
  std::string command;
  std::string options;  ///< A digest of those that may change a result.
  Origin model;
  Origin source;
  std::vector<std::string> given;  ///< The names of the options on the command line. Marks do not keep them.
};

/// An option, and what the command line gave for it.
struct GivenOption {
  const tasks::Option& option;
  tasks::Strings words;
};

/// The job of a command line, without its source or its model's version. The first positional argument is the model.
Job job_of(std::string_view command, const std::vector<GivenOption>& given);

/// The files that are mapped between these two calls count as the model: programs, weights, tokenizer and settings,
/// wherever they were found. The second returns one version for all their contents.
void start_noting_model_files();
std::string finish_noting_model_files();

/// Throws if the output is the job's model, a file inside it, or one of the files that were noted. A marked
/// file is a result, wherever it lies.
void protect_model(const Job& job, const std::filesystem::path& output, bool is_marked);

/// Stays the same while a file is edited in place or renamed. A new file of the same name has another.
std::uint32_t file_identity(const std::filesystem::path& path);

/// The file or folder of an argument of -i, which may start with "NAME=". Empty if it names none.
std::filesystem::path path_of_input(const std::string& argument);

/// It has no "." or "..", but symbolic links are left as they are.
std::filesystem::path absolute_path(const std::filesystem::path& path);

/// An Origin's name for several things, of a bounded length.
std::string joint_name(const std::vector<std::string>& names);

}  // namespace milrun::cli
