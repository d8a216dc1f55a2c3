// weight.bin: the large constants of a program.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/bundle.h"
#include "formats/model_file.h"

namespace milrun::formats {

/// How a blob reference names the folder of its program.
inline constexpr std::string_view kModelPath = "@model_path/";

/// A weight file that holds no blob.
std::string empty_weight_file();

/// The weights of a program that lies in `folder` of the bundle: "", or a path that ends in "/".
std::shared_ptr<const WeightFiles> weight_files(std::shared_ptr<const Bundle> bundle, std::string folder);

}  // namespace milrun::formats
