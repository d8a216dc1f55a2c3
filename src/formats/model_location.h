// Where the files of a model are, once archives and manifests have been followed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "formats/bundle.h"
#include "formats/model_file.h"

namespace milrun::formats {

struct ModelLocation {
  enum Form : std::uint8_t { kCompiled, kText, kProtobuf };

  Form form;
  std::shared_ptr<const Bundle> bundle;
  std::string folder;  ///< What "@model_path/" stands for: "", or a path that ends in "/".
  /// The text or the protobuf. A compiled model has neither.
  std::string path;
  SharedBytes file;
};

bool is_model_folder(const Bundle& bundle, const std::string& folder);

ModelLocation locate_model(const std::filesystem::path& path);

ModelFile read_model(const ModelLocation& location);

}  // namespace milrun::formats
