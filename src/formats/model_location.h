// Where the files of a model are, once archives and manifests have been followed.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "formats/bundle.h"

namespace milrun::formats {

// The files of a compiled model.
inline constexpr const char* kProgramFile = "model.mil";
inline constexpr const char* kArchiveFile = "coremldata.bin";
inline constexpr const char* kMetadataFile = "metadata.json";
inline constexpr const char* kNeuralNetworkFile = "model.espresso.net";

/// Where a compiled pipeline keeps a stage.
inline std::string stage_folder(std::uint64_t index) { return "model" + std::to_string(index) + "/"; }

struct ModelLocation {
  enum Form : std::uint8_t { kCompiled, kText, kProtobuf };

  Form form;
  std::shared_ptr<const Bundle> bundle;
  std::string folder;  ///< What "@model_path/" stands for: "", or a path that ends in "/".
  /// The text or the protobuf. A compiled model has neither.
  std::string path;
  SharedBytes file;
};

/// `folder` is "", or a path that ends in "/".
bool is_compiled_model(const Bundle& bundle, const std::string& folder);
/// Whether it is a compiled model or a package.
bool is_model_folder(const Bundle& bundle, const std::string& folder);

ModelLocation locate_model(const std::filesystem::path& path);

}  // namespace milrun::formats
