// Depthwise convolution. A band of one input channel is copied with its border, as for im2col. Each vector of outputs
// is then a weighted sum of shifted loads from that copy, one for each tap.
#include <algorithm>

#include "core/buffer.h"
#include "core/stop_check.h"
#include "core/thread_pool.h"
#include "kernels/conv/im2col.h"
#include "kernels/conv/methods.h"
#include "kernels/decode.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#ifndef MILRUN_KERNELS_CONV_DEPTHWISE_TAPS
#define MILRUN_KERNELS_CONV_DEPTHWISE_TAPS
namespace milrun::kernels {

struct Taps {
  const int64_t* offsets;
  const float* weights;
  int64_t count;
  float bias;
};

}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

template <class D>
HWY_INLINE void sum_taps_by(D d, const Taps& taps, const float* from, int64_t from_stride, int64_t rows,
                            int64_t columns, float* to, int64_t to_stride) {
  // Six sums at a time hide the latency of each, whether they lie in one row or in several.
  constexpr int kSums = 6;
  const int64_t lanes = hn::Lanes(d);
  const int64_t last = columns - lanes;
  for (int64_t row = 0, column = 0; row < rows;) {
    const float* sources[kSums];
    float* targets[kSums];
    hn::Vec<D> sums[kSums];
#pragma GCC unroll 6
    for (int i = 0; i < kSums; ++i) {
      // The last vector of a row overlaps the one before it, and spare sums repeat the very last.
      const int64_t at = row < rows ? std::min(column, last) : last;
      sources[i] = from + std::min(row, rows - 1) * from_stride + at;
      targets[i] = to + std::min(row, rows - 1) * to_stride + at;
      sums[i] = hn::Set(d, taps.bias);
      row += column >= last ? 1 : 0;
      column = column >= last ? 0 : column + lanes;
    }
    for (int64_t tap = 0; tap < taps.count; ++tap) {
      const auto weight = hn::Set(d, taps.weights[tap]);
#pragma GCC unroll 6
      for (int i = 0; i < kSums; ++i)
        sums[i] = hn::MulAdd(weight, hn::LoadU(d, sources[i] + taps.offsets[tap]), sums[i]);
    }
#pragma GCC unroll 6
    for (int i = 0; i < kSums; ++i) hn::StoreU(sums[i], d, targets[i]);
  }
}

void sum_taps(const Taps& taps, const float* from, int64_t from_stride, int64_t rows, int64_t columns, float* to,
              int64_t to_stride) {
  const hn::ScalableTag<float> wide;
  const hn::CappedTag<float, 4> narrow;
  if (columns >= static_cast<int64_t>(hn::Lanes(wide))) {
    sum_taps_by(wide, taps, from, from_stride, rows, columns, to, to_stride);
  } else if (columns >= static_cast<int64_t>(hn::Lanes(narrow))) {
    sum_taps_by(narrow, taps, from, from_stride, rows, columns, to, to_stride);
  } else {
    sum_taps_by(hn::CappedTag<float, 1>(), taps, from, from_stride, rows, columns, to, to_stride);
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(sum_taps);

void convolve_depthwise(const Context& context, const Convolution& conv) {
  const ConvAxis& height = conv.axes[1];
  const ConvAxis& width = conv.axes[2];
  // A band's input should fit in L1.
  constexpr int64_t kBandFloats = 4096;
  const int64_t columns = std::min(width.output, kBandFloats);
  const int64_t rows =
      ceil_div(height.output, ceil_div(height.output, ceil_div(kBandFloats / columns, height.stride * width.stride)));
  const Im2col im2col(conv, rows, columns, true);
  const std::vector<int64_t> offsets = im2col.tap_offsets(1);
  const int64_t taps = conv.taps();
  const float* weights =
      conv.weight.stored != nullptr ? static_cast<const float*>(words_of(*conv.weight.stored)) : conv.weight.data;
  const auto kernel = HWY_DYNAMIC_DISPATCH(sum_taps);
  const Shape bands{conv.batch, conv.groups, conv.axes[0].output, ceil_div(height.output, rows),
                    ceil_div(width.output, columns)};
  const int64_t grain = ceil_div(2 * kStreamGrain, (rows * columns + 32) * taps * conv.outputs);
  parallel_ranges(context.threads, bands.count(), grain, [&](int64_t begin, int64_t end) {
    thread_local Buffer scratch;
    auto* patches = scratch.reserve_for<float>(im2col.channel_size());
    for (Shape band = unflatten(begin, bands); begin < end; ++begin, next_index(band, bands)) {
      if (grain == 1) StopCheck::poll();
      const int64_t input = band[0] * conv.groups + band[1];
      const int64_t y = band[3] * rows;
      const int64_t x = band[4] * columns;
      const int64_t band_rows = std::min(rows, height.output - y);
      const int64_t band_columns = std::min(columns, width.output - x);
      const int64_t first = (band[2] * height.output + y) * width.output + x;
      im2col.fill(conv.x + input * conv.input_size(), band[2], y, x, patches);
      for (int64_t i = 0; i < conv.outputs; ++i) {
        const int64_t channel = band[1] * conv.outputs + i;
        kernel({offsets.data(), weights + channel * taps, taps, conv.bias != nullptr ? conv.bias[channel] : 0.0F},
               patches, im2col.row_stride(), band_rows, band_columns,
               conv.out + (input * conv.outputs + i) * conv.output_size() + first, width.output);
      }
      if (conv.epilogue != nullptr)
        (*conv.epilogue)({input * conv.outputs, conv.outputs, first, band_rows * band_columns});
    }
  });
}

}  // namespace milrun::kernels
#endif
