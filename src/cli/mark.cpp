#include "cli/mark.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <iomanip>
#include <sstream>

#include "core/error.h"
#include "core/mapped_file.h"
#include "tasks/digest.h"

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

}  // namespace milrun::cli
