#include "cli/command.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.h"
#include "core/mapped_file.h"
#include "formats/npy.h"

namespace milrun::test {

Outcome Command::milrun(const std::string& arguments, const std::string& prefix) const {
  const TempDir streams;
  const std::string line = fmt::format("cd '{0}' && {{ {1} '{2}' {3}; }} >'{4}/out' 2>'{4}/err'", path().string(),
                                       prefix, MILRUN_COMMAND, arguments, streams.path().string());
  const int status = std::system(line.c_str());
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, std::string(map_file(streams.path() / "out").text()),
          std::string(map_file(streams.path() / "err").text())};
}

std::string Command::output_of(const std::string& arguments) const {
  const Outcome outcome = milrun(arguments);
  EXPECT_EQ(outcome.status, 0) << arguments << ": " << outcome.err;
  return outcome.out;
}

void Command::expect_failure(const std::string& arguments, const std::string& cause, int status) const {
  SCOPED_TRACE(arguments);
  const std::vector<std::string> before = snapshot();
  const Outcome outcome = milrun(arguments);
  EXPECT_EQ(outcome.status, status);
  EXPECT_THAT(outcome.err, testing::HasSubstr(cause));
  EXPECT_EQ(outcome.out, "");
  EXPECT_TRUE(snapshot() == before);
}

void Command::save(const std::string& name, const Tensor& tensor) const {
  std::string bytes;
  formats::write_npy(tensor, [&](std::string_view piece) { bytes += piece; });
  write(name, bytes);
}

void Command::save_npz(const std::string& name, const TensorMap& arrays) const {
  std::string bytes;
  formats::write_npz({arrays}, [&](std::string_view piece) { bytes += piece; });
  write(name, bytes);
}

std::string Command::read(const std::string& name) const { return std::string(map_file(path() / name).text()); }

Tensor Command::load(const std::string& name) const { return formats::parse_npy(read(name)); }

std::vector<std::string> Command::snapshot() const {
  std::vector<std::string> entries;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(path())) {
    entries.push_back(entry.path().string() + (entry.is_regular_file() ? read(entry.path()) : ""));
  }
  std::ranges::sort(entries);
  return entries;
}

}  // namespace milrun::test
