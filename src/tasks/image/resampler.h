// Scales an image as its rows arrive, to the same bytes as Pillow does. Only the part that the frame shows is computed.
#pragma once

#include <cstdint>
#include <vector>

#include "core/memory.h"
#include "tasks/image/framing.h"
#include "tasks/image/image.h"

namespace milrun::tasks {

/// What happens along one axis.
struct AxisScaling {
  std::int64_t source = 0;  ///< The pixels that there are.
  double extent = 0;        ///< How many of them the photo covers. The last of a reduced JPEG may be a part of one.
  std::int64_t scaled = 0;
  /// The scaled pixels that are wanted.
  std::int64_t begin = 0;
  std::int64_t end = 0;
  bool is_mirrored = false;  ///< The source runs the other way than the three above, and so does the result.
};

/// For each new pixel along one axis, the weights of `taps` neighbouring pixels of the source.
struct AxisFilter {
  AxisFilter(const AxisScaling& axis, Interpolation interpolation);

  std::int64_t size() const { return std::ssize(first); }
  /// The pixels of the source that are read.
  std::int64_t begin() const { return first.front(); }
  std::int64_t end() const { return first.back() + taps; }

  std::int64_t taps = 0;
  std::vector<std::int32_t> first;
  std::vector<std::int32_t> weights;  ///< In fixed point.
  MemoryCharge charge;
};

class Resampler {
 public:
  /// Each pass rounds, so their order matters. `is_transposed` says that the rows are the upright photo's columns.
  Resampler(const AxisScaling& across, const AxisScaling& down, Interpolation interpolation, Image::Layout layout,
            bool is_transposed = false);

  /// Which columns `add` reads.
  const AxisFilter& columns() const { return across_; }
  /// Takes each row of the source in turn.
  void add(const std::uint8_t* row);
  Image take() && { return std::move(result_); }

 private:
  void filter_across(const std::uint8_t* row, std::uint8_t* out) const;
  /// Makes the next row of the result from the columns `left` up to `right` of the recent rows.
  void filter_down(std::int64_t left, std::int64_t right, std::uint8_t* out);

  AxisFilter across_;
  AxisFilter down_;
  bool goes_down_first_;
  Image recent_;  ///< A ring of the last `down_.taps` rows, and a spare row.
  Image result_;
  std::vector<const std::uint8_t*> taps_;
  std::int64_t rows_added_ = 0;
  std::int64_t rows_made_ = 0;
};

/// As cv2.resize with INTER_LINEAR, to the same bytes.
Image resample_as_opencv(const Image& image, const AxisScaling& across, const AxisScaling& down);

}  // namespace milrun::tasks
