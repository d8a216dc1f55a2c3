// Without --overwrite, a job replaces only a file that it wrote and nobody has changed, or one that holds the very
// bytes that it would write.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "cli/mark.h"

namespace milrun::cli {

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

  /// With --overwrite, all is replaceable.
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
