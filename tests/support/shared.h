// The reference material that lies beside a checkout: real models that the project cannot ship.
#pragma once

#include <gtest/gtest.h>

#include <filesystem>

namespace milrun::test {

std::filesystem::path shared_folder();

/// Skips its tests when the folder is absent, or fails them if CI=true.
class SharedTest : public testing::Test {
 protected:
  void SetUp() override;
};

}  // namespace milrun::test
