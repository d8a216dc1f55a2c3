// The files of a package and of a compiled model, other than the weights.
#pragma once

#include <string>
#include <string_view>

#include "core/function_ref.h"
#include "exporters/coreml/model_tree.h"

namespace milrun::exporters::coreml {

/// What "@model_path/" stands for in the packages that milrun writes.
inline constexpr const char* kPackageModelFolder = "Data/com.apple.CoreML/";

using FileWriter = FunctionRef<void(const std::string& path, std::string_view contents)>;

void write_package(const ModelTree& tree, FileWriter write);

/// `folder` is "", or a path that ends in "/".
void write_compiled_model(const ModelTree& tree, const std::string& folder, FileWriter write);

}  // namespace milrun::exporters::coreml
