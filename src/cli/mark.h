// What milrun records about each file of results, so that a later run knows whose it is.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/staged_files.h"

namespace milrun::cli {

/// Something that results are made from. It stays the same thing while its name or its version does: so it may be
/// edited, or moved. An empty name or version matches nothing.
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
};

struct Mark {
  Job job;
  std::string contents;  ///< A digest of the file as it was written.
  bool is_whole = true;  ///< False if some of its rows failed.
};

std::optional<Mark> read_mark(const std::filesystem::path& output);

/// The mark goes in an extended attribute of `temporary`, the file that `files` holds for `output`. Where there are no
/// such attributes, it becomes a hidden file.
void stage_mark(StagedFiles& files, const std::filesystem::path& output, const std::filesystem::path& temporary,
                const Mark& mark);

/// With its mark.
void remove_output(const std::filesystem::path& output);

/// The hidden file of one kind, such as "rows", that goes with `path`.
std::filesystem::path hidden_companion(const std::filesystem::path& path, std::string_view kind);

}  // namespace milrun::cli
