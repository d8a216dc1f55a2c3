// Lays out a part of a convolution's input so that each tap reads neighbouring elements for neighbouring outputs.
// Taps that differ by whole strides share one copy, shifted, so this writes far less than a copy per tap would.
#pragma once

#include <vector>

#include "kernels/conv.h"

namespace milrun::kernels {

/// The copies that the taps of one axis read.
struct AxisCopies {
  AxisCopies(const ConvAxis& axis, int64_t outputs, bool may_share);

  int64_t size() const { return std::ssize(starts) * length; }

  std::vector<int64_t> starts;   ///< Per copy: the input that output 0 reads.
  std::vector<int64_t> copy_of;  ///< Per tap.
  std::vector<int64_t> shift;    ///< Per tap.
  int64_t length = 0;
};

/// For a band of outputs at one depth: `rows` by `columns` of them, wherever it lies.
class Unfolding {
 public:
  /// If `columns_may_share`, the rows of the band can lie further apart than they are long.
  Unfolding(const Convolution& conv, int64_t rows, int64_t columns, bool columns_may_share);

  int64_t channel_size() const { return conv_.axes[0].taps * y_.size() * x_.size(); }
  int64_t row_stride() const { return x_.length; }
  /// Where each tap of each of that many channels starts, in the order of the weights.
  std::vector<int64_t> tap_offsets(int64_t channels) const;

  /// Fills `channel_size()` floats, for the band whose first output is (z, y, x).
  void unfold(const float* channel, int64_t z, int64_t y, int64_t x, float* out) const;

 private:
  const Convolution& conv_;
  AxisCopies y_;
  AxisCopies x_;
};

}  // namespace milrun::kernels
