// The outputs of a call, for a person to read.
#pragma once

#include <string>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::cli {

/// The label of the highest score of a classifier.
const std::string& best_label(const Classes& classes, const TensorMap& outputs);

/// Each output's type and values or statistics, then the best classes or the detections.
void print_summary(const FunctionInfo& function, const TensorMap& outputs);

}  // namespace milrun::cli
