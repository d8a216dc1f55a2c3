// The elements and the rows of features, whatever their types.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/info.h"
#include "milrun/tensor.h"

namespace milrun::tasks {

/// From here on, a double no longer holds every integer.
inline constexpr double kFirstInexactInteger = 0x1p53;

/// That of the default shape, or -1 if a size is unknown.
std::int64_t element_count(const Feature& feature);

/// The shape without its axes of size 1.
inline std::vector<std::int64_t> long_axes(std::vector<std::int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

/// The same values as strings, int64, fp32 or fp64.
Tensor widened(const Tensor& tensor);

/// An element of a widened tensor. A float gets the fewest digits that read back exactly, or is "NaN", "inf" or "-inf".
std::string element_text(const Tensor& tensor, std::int64_t index);

/// The tensor without its first axis, with its keys. Numbers are borrowed from `rows`.
Tensor row_of(const Tensor& rows, std::int64_t row);

/// A classifier's labels, as strings or int64.
Tensor labels_of(const Classes& classes);

/// The label of the highest score, with rank 0.
Tensor best_label(const Classes& classes, const Tensor& scores);

/// The start of a text, for a message. It never ends inside a UTF-8 character.
std::string excerpt(std::string_view text, std::size_t most_bytes = 40);

}  // namespace milrun::tasks
