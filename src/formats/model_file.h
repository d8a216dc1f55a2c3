// Opens a model in any of its forms.
#pragma once

#include <filesystem>
#include <memory>

#include "ir/program.h"

namespace milrun::formats {

/// The files that a program's blob references can name.
class WeightFiles {
 public:
  virtual ~WeightFiles() = default;

  /// Maps the files, checks each blob's record against its declared type, and gives the blobs their bytes.
  virtual void bind(ir::Program& program) const = 0;
};

struct ModelFile {
  ir::Program program;  ///< With complete interfaces, and with its blobs not yet bound.
  std::shared_ptr<const WeightFiles> weights;
};

/// Reads the program and its interface. It opens no weight file.
ModelFile read_model(const std::filesystem::path& path);

}  // namespace milrun::formats
