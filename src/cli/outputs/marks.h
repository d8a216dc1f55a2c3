// Keeps a command from destroying results. Each output file gets a mark, which records the job that wrote it and a
// digest of its bytes. Without --overwrite, a job replaces only a file that it wrote itself and nobody has changed, or
// one that already holds the bytes that it would write. The mark also tells a resumed batch what is finished.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/outputs/job.h"
#include "core/staged_files.h"

namespace milrun::cli {

struct Mark {
  Job job;
  std::string contents;  ///< A digest of the file as it was written.
  bool is_whole = true;  ///< False if some of its rows failed.
};

std::optional<Mark> read_mark(const std::filesystem::path& output);

/// Follows the command's name in the mark of a picture.
inline constexpr std::string_view kDrawing = " --draw";

/// Whether --draw wrote this file.
bool is_drawing(const std::filesystem::path& path);

/// The mark goes in an extended attribute of `temporary`, the file that `files` holds for `output`. Where there are no
/// such attributes, it becomes a hidden file.
void stage_mark(StagedFiles& files, const std::filesystem::path& output, const std::filesystem::path& temporary,
                const Mark& mark);

/// Removes the file and its mark.
void remove_output(const std::filesystem::path& output);

/// The hidden file of one kind, such as "rows", that goes with `path`.
std::filesystem::path hidden_companion(const std::filesystem::path& path, std::string_view kind);

/// What is at an output's path.
enum class Standing : std::uint8_t {
  kReplaceable,  ///< Nothing, or this job's result from before its model or source changed.
  kFinished,
  kEdited,   ///< It was finished, and then changed.
  kInDoubt,  ///< It has no mark, or it is out of date and holds something that would be lost.
  kOtherJob,
};

struct ExistingOutput {
  Standing standing = Standing::kReplaceable;
  std::string objection;  ///< The message that refuses to replace it. Empty if it may be replaced.
};

class JobOutputs {
 public:
  /// An empty file, as `mktemp` makes, is replaceable unless a result can be empty too.
  JobOutputs(Job job, bool overwrite, bool results_can_be_empty = false)
      : job_(std::move(job)), overwrite_(overwrite), results_can_be_empty_(results_can_be_empty) {}

  const Job& job() const { return job_; }

  /// With --overwrite, every file is replaceable.
  ExistingOutput examine(const std::filesystem::path& output) const;

  /// As StagedFiles::add, with a mark. It throws if the file that is there now must be kept.
  void stage(StagedFiles& files, const std::filesystem::path& output, FunctionRef<void(StagedFiles::Sink)> produce,
             bool is_whole = true) const;

 private:
  Job job_;
  bool overwrite_;
  bool results_can_be_empty_;
};

}  // namespace milrun::cli
