#include "tasks/vision/detector_head.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace milrun::tasks {

std::optional<MatrixShape> MatrixShape::of(const std::vector<std::int64_t>& shape) {
  if (shape.size() < 2 || std::any_of(shape.begin(), shape.end() - 2, [](std::int64_t n) { return n != 1 && n != -1; }))
    return std::nullopt;
  return MatrixShape{shape[shape.size() - 2], shape.back()};
}

OutputMatrix::OutputMatrix(const TensorMap& outputs, std::string_view name, std::int64_t columns, bool is_transposed)
    : values_(outputs.at(name).to(DType::kFp32)),
      shape_(MatrixShape::of(values_.shape()).value_or(MatrixShape())),
      row_stride_(shape_.columns) {
  if (is_transposed) {
    std::swap(shape_.rows, shape_.columns);
    std::swap(row_stride_, column_stride_);
  }
  if (shape_.columns == 0 || (columns >= 0 && shape_.columns != columns)) {
    fail("its output '{}' has the shape {}; expected {} numbers for each box", name, values_.shape(),
         columns < 0 ? "some" : fmt::to_string(columns));
  }
  // A few such boxes are dropped, but dropping all would pass for an empty photo.
  std::int64_t row = 0;
  while (row < rows() && !std::isfinite(at(row, 0))) ++row;
  if (row > 0 && row == rows())
    fail("its output '{}' is NaN or infinite for every box; 'milrun check' finds the cause", name);
}

std::int64_t OutputMatrix::best_of(std::int64_t row, std::int64_t first, std::int64_t count) const {
  std::int64_t best = 0;
  float greatest = -INFINITY;
  for (std::int64_t i = 0; i < count; ++i) {
    if (const float value = at(row, first + i); value > greatest) {
      best = i;
      greatest = value;
    }
  }
  return best;
}

Proposal OutputMatrix::centred_box(std::int64_t row, Size scale) const {
  return {.row = row,
          .centre = {at(row, 0) * scale.width, at(row, 1) * scale.height},
          .width = at(row, 2) * scale.width,
          .height = at(row, 3) * scale.height};
}

float OutputMatrix::farthest_centre() const {
  float farthest = 0;
  for (std::int64_t row = 0; row < rows(); ++row) {
    for (const float value : {at(row, 0), at(row, 1)})
      if (std::isfinite(value)) farthest = std::max(farthest, value);
  }
  return farthest;
}

}  // namespace milrun::tasks
