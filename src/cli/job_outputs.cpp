#include "cli/job_outputs.h"

#include <algorithm>

#include "core/error.h"
#include "core/mapped_file.h"
#include "tasks/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

std::string digest_of_file(const fs::path& path) { return tasks::Digest().add(map_file(path).text()).finish(); }

bool is_unchanged(const Origin& a, const Origin& b) { return !a.version.empty() && a.version == b.version; }

bool is_same(const Origin& a, const Origin& b) { return is_unchanged(a, b) || (!a.name.empty() && a.name == b.name); }

/// How the job that wrote a file is not this one. Empty if it is.
std::string difference(const Job& writer, const Job& job) {
  if (writer.command != job.command) return fmt::format("a result of 'milrun {}'", writer.command);
  if (!is_same(writer.model, job.model)) return "a result of another model, " + writer.model.name;
  if (!is_same(writer.source, job.source))
    return writer.source.name.empty() ? "the results for other inputs" : "the result for " + writer.source.name;
  return writer.options == job.options ? "" : "a result of other options";
}

}  // namespace

ExistingOutput JobOutputs::examine(const fs::path& output) const {
  std::error_code error;
  if (overwrite_ || !fs::is_regular_file(output, error)) return {};
  if (!results_can_be_empty_ && fs::is_empty(output, error)) return {};
  const auto refuse = [&](Standing standing, std::string_view reason) {
    return ExistingOutput{
        standing, fmt::format("{} {}; write elsewhere, or add --overwrite to replace it", output.string(), reason)};
  };
  const std::optional<Mark> mark = read_mark(output);
  if (!mark) return refuse(Standing::kInDoubt, "exists, and nothing shows that this job wrote it");
  if (const std::string other = difference(mark->job, job_); !other.empty())
    return refuse(Standing::kOtherJob, "holds " + other);
  const bool is_current =
      mark->is_whole && is_unchanged(mark->job.model, job_.model) && is_unchanged(mark->job.source, job_.source);
  if (digest_of_file(output) != mark->contents)
    return refuse(is_current ? Standing::kEdited : Standing::kInDoubt, "has been changed since milrun wrote it");
  if (is_current) return {Standing::kFinished};
  // A recorder gives each day's files the same names.
  if (!is_unchanged(mark->job.source, job_.source) && !std::ranges::includes(job_.source.files, mark->job.source.files))
    return refuse(Standing::kInDoubt, "holds the result for a recording that has since been removed or replaced");
  if ((fs::status(output, error).permissions() & fs::perms::owner_write) == fs::perms::none)
    return refuse(Standing::kInDoubt, "is read-only");
  return {};
}

void JobOutputs::stage(StagedFiles& files, const fs::path& output, FunctionRef<void(StagedFiles::Sink)> produce,
                       bool is_whole) const {
  tasks::Digest digest;
  const fs::path temporary = files.add(output, [&](StagedFiles::Sink write) {
    produce([&](std::string_view bytes) {
      digest.add(bytes);
      write(bytes);
    });
  });
  const Mark mark{job_, digest.finish(), is_whole};
  // Another job may be about to write the same new file.
  if (std::error_code error; !overwrite_ && !fs::exists(output, error)) files.forbid_replacing();
  // This comes last, since the file may have been edited while the work went on.
  const ExistingOutput old = examine(output);
  if (!old.objection.empty() && digest_of_file(output) != mark.contents) fail_input("{}", old.objection);
  stage_mark(files, output, temporary, mark);
}

}  // namespace milrun::cli
