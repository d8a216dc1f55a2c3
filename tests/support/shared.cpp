#include "support/shared.h"

#include <cstdlib>
#include <string_view>

namespace milrun::test {

std::filesystem::path shared_folder() { return std::filesystem::path(MILRUN_SOURCE_DIR).parent_path() / "shared"; }

void SharedTest::SetUp() {
  if (std::filesystem::is_directory(shared_folder())) return;
  const char* ci = std::getenv("CI");
  if (ci != nullptr && std::string_view(ci) == "true") FAIL() << shared_folder() << " is missing";
  GTEST_SKIP() << shared_folder() << " is missing";
}

}  // namespace milrun::test
