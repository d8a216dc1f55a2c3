// Each file in findings/TARGET once crashed that target, hung it, or made a sanitizer report. Its last part,
// "expected", has a line for each piece of text that the outcome must hold.
#include <gmock/gmock.h>

#include <sstream>

#include "core/mapped_file.h"
#include "fuzz/targets.h"

namespace milrun::fuzz {
namespace {

TEST(Findings, HaveTheExpectedOutcomes) {
  Folder folder;
  int count = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(MILRUN_FUZZ_DIR "/findings")) {
    if (entry.is_directory()) continue;
    SCOPED_TRACE(entry.path().string());
    const Target& target = prepare_target(entry.path().parent_path().filename().string());
    Files files = unpack(map_file(entry).text(), target.usual_file);
    ASSERT_EQ(files.back().name, "expected");
    std::istringstream expected(files.back().contents);
    files.pop_back();
    const std::string outcome = target.attempt(files, folder);
    for (std::string line; std::getline(expected, line); ++count) EXPECT_THAT(outcome, testing::HasSubstr(line));
  }
  EXPECT_GT(count, 0);
}

}  // namespace
}  // namespace milrun::fuzz
