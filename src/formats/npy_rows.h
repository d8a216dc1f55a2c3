// Reads the arrays of a .npy or .npz file one index of the first axis at a time, in the memory of one such row.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/npy.h"
#include "formats/zip.h"

namespace milrun::formats {

/// It belongs to one thread at a time.
class NpyRows {
 public:
  /// The arrays by name; that of a .npy file has the empty name. None if the file is of another format.
  static std::map<std::string, std::shared_ptr<NpyRows>> open(const std::filesystem::path& path);

  NpyRows(std::string name, std::unique_ptr<ByteStream> bytes);

  const std::vector<std::int64_t>& shape() const { return shape_; }
  Tensor whole();
  /// It is quickest in ascending order. An array in Fortran's order is read whole.
  Tensor row(std::int64_t index);

 private:
  std::string name_;
  std::unique_ptr<ByteStream> bytes_;
  std::string header_;
  std::vector<std::int64_t> shape_;
  std::optional<Tensor> reordered_;
};

}  // namespace milrun::formats
