// The vector loop with which equalization.cpp measures weights.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/matmul/quantize.h"

namespace milrun::kernels {

/// What is known of the rows that have been scanned so far.
struct RowScan {
  /// The sum of the squares in each column. It is zero only for a column of zeros.
  std::vector<float> column_squares;
  /// The most weights in one row that are below a quarter of the row's root mean square, as a fifth of normally
  /// distributed weights are.
  int64_t most_small = 0;
  /// The rows, other than those of only zeros, that hold only integers and quarters.
  std::vector<int64_t> quarter_rows;
};

/// Adds some rows, the first of which has the number `first_row`. They are as long as `scan.column_squares`.
void scan_rows(const SourceRows& rows, int64_t first_row, RowScan& scan);

}  // namespace milrun::kernels
