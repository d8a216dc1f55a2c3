#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "milrun/tensor.h"

namespace milrun::fuzz {

/// A line with the label, and what `work` returns or the message of its milrun::Error.
std::string outcome_of(std::string_view label, FunctionRef<std::string()> work);

/// Such as "y fp32 [2] = 7 7;", with the first few values of each.
std::string summary_of(const TensorMap& tensors);

}  // namespace milrun::fuzz
