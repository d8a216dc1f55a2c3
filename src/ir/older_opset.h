#pragma once

#include <string_view>

namespace milrun::ir {

/// This opset gave several ops another meaning, such as the gathers and non_maximum_suppression.
inline constexpr int kRevisedOpset = 17;

/// A function has one opset, and the stages of a pipeline need not. An op that has this operand, whatever its value,
/// keeps the meaning that it had before kRevisedOpset.
inline constexpr std::string_view kOlderOpsetMark = "(older opset)";

}  // namespace milrun::ir
