// Convolution in fp32 for the first layer of a network and for groups of about a vector of channels. Their filters are
// so small that gathering the windows would take as long as the arithmetic. So a piece of the input is copied once,
// with its pad, and the kernel broadcasts each element from there, by a table of the offsets within a window.
#include <algorithm>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"
#include "kernels/copy.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/nhwc/methods.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nhwc/small_filters.cpp"
#include <hwy/foreach_target.h>

#include "kernels/clamp-inl.h"
#include "kernels/partial-inl.h"

#ifndef MILRUN_KERNELS_NHWC_SMALL_FILTERS_TYPES
#define MILRUN_KERNELS_NHWC_SMALL_FILTERS_TYPES
namespace milrun::kernels {
namespace {

/// Their windows take ten of x86's general registers, and with two vectors their sums take 20 of AVX-512's.
constexpr int kWindowsAtOnce = 10;
/// The filters of this many output channels are interleaved.
constexpr int64_t kFilterPanel = 32;

/// Some output positions that follow each other in memory, and one panel of filters.
struct WindowStrip {
  const float* padded;
  const int32_t* starts;  ///< Of the windows. It can be read up to a multiple of kWindowsAtOnce.
  int64_t count;
  std::span<const int32_t> offsets;
  const float* filters;  ///< [offset, width]
  int64_t width;
  const float* bias;  ///< As long as `width`.
  int64_t channels;
  float* out;
  int64_t out_stride;
  const Clamp* clamp;  ///< May be null.
};

}  // namespace
}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

template <int kVectors>
HWY_NOINLINE void sum_windows(const WindowStrip& strip, int64_t first, int64_t channel) {
  const hn::ScalableTag<float> d;
  constexpr int64_t kLanes = FirstLanes::kAll;
  const float* windows[kWindowsAtOnce];
  hn::Vec<decltype(d)> sums[kWindowsAtOnce * kVectors];
#pragma GCC unroll 20
  for (int i = 0; i < kWindowsAtOnce * kVectors; ++i) {
    windows[i / kVectors] = strip.padded + strip.starts[first + i / kVectors];
    sums[i] = hn::LoadU(d, strip.bias + channel + i % kVectors * kLanes);
  }
#pragma GCC unroll 10
  for (auto& window : windows) asm("" : "+r"(window));
  const float* filters = strip.filters + channel;
  const int64_t width = strip.width;
  for (const int64_t offset : strip.offsets) {
    hn::Vec<decltype(d)> weights[kVectors];
#pragma GCC unroll 2
    for (int v = 0; v < kVectors; ++v) weights[v] = hn::LoadU(d, filters + v * kLanes);
    filters += width;
#pragma GCC unroll 20
    for (int i = 0; i < kWindowsAtOnce * kVectors; ++i)
      sums[i] = hn::MulAdd(hn::Set(d, windows[i / kVectors][offset]), weights[i % kVectors], sums[i]);
  }
  if (strip.clamp != nullptr) apply_clamp<kWindowsAtOnce * kVectors>(*strip.clamp, sums);
  const FirstLanes last(strip.channels - channel - (kVectors - 1) * kLanes);
  const int64_t count = strip.count - first;
  const int64_t stride = strip.out_stride;
  float* out = strip.out + first * stride + channel;
#pragma GCC unroll 10
  for (int i = 0; i < kWindowsAtOnce; ++i, out += stride) {
    if (i >= count) continue;
    if constexpr (kVectors == 2) hn::StoreU(sums[2 * i], d, out);
    last.store(sums[(i + 1) * kVectors - 1], out + (kVectors - 1) * kLanes);
  }
}

}  // namespace

void sum_window_strip(const WindowStrip& strip) {
  constexpr int kVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 2 : 1;
  for (int64_t first = 0; first < strip.count; first += kWindowsAtOnce) {
    for (int64_t channel = 0; channel < strip.channels; channel += kVectors * FirstLanes::kAll) {
      const bool is_wide = kVectors > 1 && strip.channels - channel > FirstLanes::kAll;
      is_wide ? sum_windows<2>(strip, first, channel) : sum_windows<1>(strip, first, channel);
    }
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(sum_window_strip);

/// [group, panel, tap, input channel, output channel of the panel]
struct FilterPanels {
  Buffer values;
};

int64_t span_of(const ConvAxis& axis, int64_t outputs) {
  return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

class SmallFilters {
 public:
  explicit SmallFilters(const Convolution& conv)
      : conv_(conv),
        height_(conv.axes[1]),
        width_(conv.axes[2]),
        k_size_(conv.taps() * conv.inputs),
        panel_width_(std::min(kFilterPanel, round_up(conv.outputs, kFilterPanel / 2))),
        panels_(ceil_div(conv.outputs, panel_width_)),
        filters_(cache_for(conv.weight.stored->derived, {-4, conv.groups})
                     .get<FilterPanels>([&] { return interleave_filters(); })
                     .values.as<float>()) {
    // A piece is whole rows or a part of one, so that its outputs follow each other. Its copy should stay in L1.
    const int64_t most = std::clamp<int64_t>(4096 / (conv.inputs * width_.stride * height_.stride), 200, 480);
    columns_ = ceil_div(width_.output, ceil_div(width_.output, 2 * most));
    rows_ = ceil_div(height_.output, ceil_div(height_.output, std::max<int64_t>(most / width_.output, 1)));
    pitch_ = span_of(width_, columns_) * conv.inputs;
    for (int64_t y = 0; y < height_.taps; ++y) {
      for (int64_t x = 0; x < width_.taps; ++x) {
        for (int64_t c = 0; c < conv.inputs; ++c)
          table_.push_back(static_cast<int32_t>(y * height_.dilation * pitch_ + x * width_.dilation * conv.inputs + c));
      }
    }
    for (int64_t y = 0; y < rows_; ++y) {
      for (int64_t x = 0; x < columns_; ++x)
        table_.push_back(static_cast<int32_t>(y * height_.stride * pitch_ + x * width_.stride * conv.inputs));
    }
    table_.resize(table_.size() + kWindowsAtOnce);
  }

  void run(const Context& context) const {
    const Shape pieces{conv_.batch, ceil_div(height_.output, rows_), ceil_div(width_.output, columns_), conv_.groups};
    const int threads =
        threads_for(context, conv_.batch * conv_.output_size() * conv_.groups * conv_.outputs * k_size_);
    parallel_for(threads, pieces.count(), [&](int64_t i) {
      const Shape at = unflatten(i, pieces);
      const Range rows{at[1] * rows_, std::min(rows_, height_.output - at[1] * rows_)};
      const Range columns{at[2] * columns_, std::min(columns_, width_.output - at[2] * columns_)};
      multiply_piece(
          copy_piece(at[0], rows, columns, at[3]), at[3],
          {(at[0] * height_.output + rows.first) * width_.output + columns.first, rows.count * columns.count});
    });
  }

 private:
  FilterPanels interleave_filters() const {
    const int64_t count = conv_.groups * panels_ * k_size_ * panel_width_;
    FilterPanels panels{Buffer(count * sizeof(float))};
    std::fill_n(panels.values.as<float>(), count, 0.0F);
    std::vector<float> filter(k_size_);
    const int64_t taps = conv_.taps();
    for (int64_t output = 0; output < conv_.groups * conv_.outputs; ++output) {
      decode_floats(*conv_.weight.stored, output * k_size_, k_size_, filter.data());
      const int64_t j = output % conv_.outputs;
      float* to = panels.values.as<float>() +
                  (output / conv_.outputs * panels_ + j / panel_width_) * k_size_ * panel_width_ + j % panel_width_;
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t c = 0; c < conv_.inputs; ++c, to += panel_width_) *to = filter[c * taps + tap];
      }
    }
    return panels;
  }

  const float* copy_piece(int64_t image, Range rows, Range columns, int64_t group) const {
    thread_local Buffer scratch;
    auto* padded = scratch.reserve_for<float>(span_of(height_, rows_) * pitch_);
    const int64_t left = columns.first * width_.stride - width_.pad;
    const int64_t span = span_of(width_, columns_);
    const int64_t first = std::clamp<int64_t>(-left, 0, span);
    const int64_t end = std::clamp(width_.input - left, first, span);
    const int64_t channels = conv_.inputs;
    for (int64_t i = 0; i < span_of(height_, rows_); ++i) {
      const int64_t y = rows.first * height_.stride - height_.pad + i;
      const int64_t count = y >= 0 && y < height_.input ? end - first : 0;
      float* row = padded + i * pitch_;
      std::fill_n(row, first * channels, 0.0F);
      std::fill(row + (first + count) * channels, row + pitch_, 0.0F);
      if (count == 0) continue;
      const float* from =
          conv_.x + ((image * height_.input + y) * width_.input + left + first) * conv_.x_stride + group * channels;
      if (conv_.x_stride == channels) {
        std::copy_n(from, count * channels, row + first * channels);
      } else {
        copy_rows(from, conv_.x_stride, count, channels, row + first * channels, channels);
      }
    }
    return padded;
  }

  void multiply_piece(const float* padded, int64_t group, Range positions) const {
    // The epilogue finds this many positions in L1.
    constexpr int64_t kStripPositions = 12 * kWindowsAtOnce;
    const int64_t stride = conv_.groups * conv_.outputs;
    for (int64_t first = 0; first < positions.count; first += kStripPositions) {
      for (int64_t panel = 0; panel < panels_; ++panel) {
        const Tile tile{positions.first + first, std::min(kStripPositions, positions.count - first),
                        group * conv_.outputs + panel * panel_width_,
                        std::min(panel_width_, conv_.outputs - panel * panel_width_)};
        float bias[kFilterPanel] = {};
        if (conv_.bias != nullptr) std::copy_n(conv_.bias + tile.column, tile.columns, bias);
        HWY_DYNAMIC_DISPATCH(sum_window_strip)
        ({.padded = padded,
          .starts = &table_[k_size_ + first],
          .count = tile.rows,
          .offsets = std::span(table_).first(k_size_),
          .filters = filters_ + (group * panels_ + panel) * k_size_ * panel_width_,
          .width = panel_width_,
          .bias = bias,
          .channels = tile.columns,
          .out = conv_.out + tile.row * stride + tile.column,
          .out_stride = stride,
          .clamp = conv_.clamp ? &*conv_.clamp : nullptr});
        if (conv_.epilogue != nullptr && !conv_.clamp) (*conv_.epilogue)(tile);
      }
    }
  }

  const Convolution& conv_;
  const ConvAxis& height_;
  const ConvAxis& width_;
  int64_t k_size_;
  int64_t panel_width_;
  int64_t panels_;
  const float* filters_;
  int64_t rows_ = 0;  ///< The most outputs of a piece, down and across.
  int64_t columns_ = 0;
  int64_t pitch_ = 0;           ///< Between the rows of a piece's copy.
  std::vector<int32_t> table_;  ///< The offsets within a window, and then the start of each window of a piece.
};

}  // namespace

bool has_small_filters(const Convolution& conv) {
  constexpr int64_t kMostWeights = 32 * 9;
  constexpr int64_t kMostSpan = 16;
  const ConvAxis& depth = conv.axes[0];
  const auto is_short = [](const ConvAxis& axis) { return span_of(axis, 1) <= kMostSpan && axis.stride <= axis.taps; };
  return depth.input == 1 && depth.output == 1 && depth.taps == 1 && depth.pad == 0 && conv.taps() > 1 &&
         conv.taps() * conv.inputs <= kMostWeights && is_short(conv.axes[1]) && is_short(conv.axes[2]);
}

void convolve_small_filters(const Context& context, const Convolution& conv) { SmallFilters(conv).run(context); }

}  // namespace milrun::kernels
#endif
