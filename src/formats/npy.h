// NumPy's .npy and .npz files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "milrun/tensor.h"

namespace milrun::formats {

using ByteSink = FunctionRef<void(std::string_view)>;

bool is_npy(std::string_view bytes);

/// Takes booleans and real numbers of any width, in either byte order and either memory order.
Tensor parse_npy(std::string_view bytes);

/// Takes NumPy's strings of Unicode, with at most one axis.
Tensor parse_npy_strings(std::string_view bytes);

// For reading a file in pieces. `header` is all that comes before the first element.

inline constexpr size_t kNpyPrefixBytes = 12;
/// From the file's first kNpyPrefixBytes.
size_t npy_header_size(std::string_view prefix);
std::vector<std::int64_t> npy_shape(std::string_view header);
bool holds_npy_strings(std::string_view header);
/// The bytes for one index of the first axis. Nothing if they do not lie together.
std::optional<std::int64_t> npy_row_bytes(std::string_view header);
Tensor parse_npy_row(std::string_view header, std::string_view row);

struct Npz {
  TensorMap arrays;
  std::string comment;  ///< Of the zip archive. NumPy ignores it.
};

Npz read_npz(const std::filesystem::path& path);

void write_npy(const Tensor& tensor, ByteSink write);
/// A scalar of NumPy's string type, from UTF-8.
void write_npy(std::string_view text, ByteSink write);
void write_npz(const Npz& npz, ByteSink write);

}  // namespace milrun::formats
