#pragma once

#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::runtime {

/// The function's inputs in its order, with defaults filled in, each in its declared type and an allowed shape.
std::vector<Tensor> accept_inputs(const FunctionInfo& function, const TensorMap& given);

}  // namespace milrun::runtime
