#pragma once

#include <string>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::runtime {

/// "[1, 1 to 64]", or "[1, 32] or [1, 64]"
std::string allowed_shapes(const Feature& input);

/// The function's inputs in its order, with defaults filled in, each in its declared type and an allowed shape.
std::vector<Tensor> accept_inputs(const FunctionInfo& function, const TensorMap& given);

/// Copies of some of the function's inputs, each in its declared type and an allowed shape.
TensorMap copy_inputs(const FunctionInfo& function, const TensorMap& given);

}  // namespace milrun::runtime
