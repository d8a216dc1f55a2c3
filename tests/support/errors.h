#pragma once

#include <gmock/gmock.h>

#include <string>

#include "core/function_ref.h"

namespace milrun::test {

/// The message of the milrun::Error that `action` throws, or "no error".
std::string error_of(FunctionRef<void()> action);

}  // namespace milrun::test

#define EXPECT_ERROR(statement, text) EXPECT_THAT(milrun::test::error_of([&] { statement; }), testing::HasSubstr(text))
