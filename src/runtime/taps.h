#pragma once

#include <span>
#include <string>
#include <string_view>

#include "ir/program.h"

namespace milrun::runtime {

/// `function` with the tensors that `patterns` name as further outputs, in the program's order. A pattern matches the
/// results of ops; an input or a constant needs its exact name. Floats come out as fp32, which holds them in any mode.
ir::Function with_taps(ir::Function function, std::span<const std::string> patterns, std::string_view source);

}  // namespace milrun::runtime
