#include "cli/outputs/marks.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <iomanip>
#include <sstream>

#include "core/error.h"
#include "core/mapped_file.h"
#include "formats/bundle.h"
#include "tasks/common/digest.h"

namespace milrun::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAttribute = "user.milrun.job";

/// They are stored in this order, each in quotes on a line. A last line says "whole" or "partial", and
/// lists the files of the source.
auto fields_of(auto& mark) {
  auto& job = mark.job;
  return std::array{&job.command,     &job.options,        &job.model.name, &job.model.version,
                    &job.source.name, &job.source.version, &mark.contents};
}

std::string stored_mark(const fs::path& output) {
  char attribute[XATTR_SIZE_MAX];
  if (const ssize_t size = getxattr(output.c_str(), kAttribute, attribute, sizeof attribute); size >= 0)
    return {attribute, attribute + size};
  const fs::path hidden = hidden_companion(output, "mark");
  std::error_code error;
  return fs::is_regular_file(hidden, error) ? std::string(map_file(hidden).text()) : "";
}

/// It is read in pieces, since a table of results may be larger than the memory.
std::string digest_of_file(const fs::path& path) {
  tasks::Digest digest;
  formats::open_folder(path.parent_path())->stream(path.filename(), [&](std::string_view piece) { digest.add(piece); });
  return digest.finish();
}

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

std::optional<Mark> read_mark(const fs::path& output) {
  std::istringstream text(stored_mark(output));
  Mark mark;
  for (std::string* field : fields_of(mark)) text >> std::quoted(*field);
  std::string extent;
  if (!(text >> extent)) return std::nullopt;
  mark.is_whole = extent == "whole";
  for (std::uint32_t file = 0; text >> file;) mark.job.source.files.push_back(file);
  return mark;
}

bool is_drawing(const fs::path& path) {
  if (path.extension() != ".jpg" && path.extension() != ".png") return false;
  const std::optional<Mark> mark = read_mark(path);
  return mark && mark->job.command.ends_with(kDrawing);
}

void stage_mark(StagedFiles& files, const fs::path& output, const fs::path& temporary, const Mark& mark) {
  std::ostringstream stream;
  for (const std::string* field : fields_of(mark)) stream << std::quoted(*field) << '\n';
  stream << (mark.is_whole ? "whole" : "partial");
  // On ext4, all the attributes of a file share 4 KB.
  constexpr size_t kMostFiles = 100;
  const std::vector<std::uint32_t>& sources = mark.job.source.files;
  for (size_t i = 0; i < std::min(sources.size(), kMostFiles); ++i) stream << ' ' << sources[i];
  const std::string text = stream.str();
  const fs::path hidden = hidden_companion(output, "mark");
  std::error_code ignored;
  if (setxattr(temporary.c_str(), kAttribute, text.data(), text.size(), 0) == 0) {
    fs::remove(hidden, ignored);
  } else {
    const fs::path staged = files.add(hidden, [&](StagedFiles::Sink write) { write(text); });
    fs::permissions(staged, fs::status(temporary, ignored).permissions(), ignored);
  }
}

void remove_output(const fs::path& output) {
  std::error_code error;
  fs::remove(output, error);
  if (error) fail_environment("cannot remove {}: {}", output.string(), error.message());
  fs::remove(hidden_companion(output, "mark"), error);
}

fs::path hidden_companion(const fs::path& path, std::string_view kind) {
  return path.parent_path() /
         fmt::format(".milrun-{:.16}.{}", tasks::Digest().add(path.filename().string()).finish(), kind);
}

ExistingOutput JobOutputs::examine(const fs::path& output) const {
  std::error_code error;
  if (!fs::is_regular_file(output, error)) return {};
  const std::optional<Mark> mark = read_mark(output);
  protect_model(job_, output, mark.has_value());
  if (overwrite_) return {};
  if (!results_can_be_empty_ && fs::is_empty(output, error)) return {};
  const auto refuse = [&](Standing standing, std::string_view reason) {
    return ExistingOutput{
        standing, fmt::format("{} {}; write elsewhere, or add --overwrite to replace it", output.string(), reason)};
  };
  if (!mark) return refuse(Standing::kInDoubt, "exists, and nothing shows that this job wrote it");
  if (const std::string other = difference(mark->job, job_); !other.empty())
    return refuse(Standing::kOtherJob, "holds " + other);
  const bool is_current =
      mark->is_whole && is_unchanged(mark->job.model, job_.model) && is_unchanged(mark->job.source, job_.source);
  if (digest_of_file(output) != mark->contents)
    return refuse(is_current ? Standing::kEdited : Standing::kInDoubt, "has been changed since milrun wrote it");
  if (is_current) return {Standing::kFinished};
  // The same name may now stand for another recording, as when a recorder numbers each day's files from 1.
  if (!is_unchanged(mark->job.source, job_.source) && !std::ranges::includes(job_.source.files, mark->job.source.files))
    return refuse(Standing::kInDoubt,
                  "holds the result for a recording or a photo that has since been removed or replaced");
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
