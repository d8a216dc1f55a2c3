// The folder that Apple's compiler writes: X.mlmodelc.
#pragma once

#include <string>

#include "formats/bundle.h"
#include "formats/pipeline.h"

namespace milrun::formats {

/// `folder` is "", or a path that ends in "/".
bool is_compiled_model(const Bundle& bundle, const std::string& folder);

ir::Program read_compiled_model(const Bundle& bundle, const std::string& folder, StageBudget& budget);

}  // namespace milrun::formats
