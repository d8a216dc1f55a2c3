#pragma once

#include <string>
#include <string_view>

#include "fuzz/engine/random.h"

namespace milrun::fuzz {

/// libFuzzer's own changes, which use its dictionary and the comparisons that it has traced.
std::string mutate_bytes(std::string_view bytes);

/// Changes one field at any depth, and keeps the lengths around it right.
std::string mutate_protobuf(std::string_view message, Random& random);

/// The same, for the description inside a coremldata.bin.
std::string mutate_archive(std::string_view archive, Random& random);

}  // namespace milrun::fuzz
