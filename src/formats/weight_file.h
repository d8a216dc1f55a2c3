// weight.bin: the large constants of a program.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "formats/bundle.h"
#include "ir/program.h"

namespace milrun::formats {

/// How a blob reference names the folder of its program.
inline constexpr std::string_view kModelPath = "@model_path/";

/// A weight file that holds no blob.
std::string empty_weight_file();

/// The files that a program's blob references can name.
class WeightFiles {
 public:
  /// For a program that lies in `folder` of the bundle: "", or a path that ends in "/".
  WeightFiles(std::shared_ptr<const Bundle> bundle, std::string folder)
      : bundle_(std::move(bundle)), folder_(std::move(folder)) {}

  /// Maps the files, checks each blob's record against its declared type, and gives the blobs their bytes.
  void bind(ir::Program& program) const;

 private:
  SharedBytes open(const std::string& path) const;

  std::shared_ptr<const Bundle> bundle_;
  std::string folder_;
};

}  // namespace milrun::formats
