// im2col for a band of a convolution's outputs: copies the input so that, for each tap, adjacent outputs read adjacent
// elements. That is then the B operand of a GEMM, whose K axis is the input channels and the taps.
//
// The usual im2col makes one copy for each tap. Here, taps that differ by whole strides share one slightly longer copy
// and start at different offsets in it (Matrix::k_offsets). A 3 by 3 kernel of stride 1 then needs 3 copies, not 9.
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
class Im2col {
 public:
  /// `columns_may_share` lets the taps along the width share one copy of the input, each at its own shift. That copy is
  /// wider than the band, so `row_stride()` may then exceed `columns`.
  Im2col(const Convolution& conv, int64_t rows, int64_t columns, bool columns_may_share);

  int64_t channel_size() const { return conv_.axes[0].taps * y_.size() * x_.size(); }
  int64_t row_stride() const { return x_.length; }
  /// Where each tap of each of that many channels starts, in the order of the weights.
  std::vector<int64_t> tap_offsets(int64_t channels) const;

  /// Fills `channel_size()` floats, for the band whose first output is (z, y, x).
  void fill(const float* channel, int64_t z, int64_t y, int64_t x, float* out) const;

 private:
  const Convolution& conv_;
  AxisCopies y_;
  AxisCopies x_;
};

}  // namespace milrun::kernels
