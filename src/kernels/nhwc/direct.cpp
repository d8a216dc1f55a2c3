// The convolutions that need no GEMM. Both work on a few neighbouring outputs at a time, whose sums stay in registers,
// and read the input where it lies. A bit for each position says whether it is in the input or in the pad.
#include <algorithm>
#include <bit>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/stop_check.h"
#include "core/thread_pool.h"
#include "kernels/decode.h"
#include "kernels/nhwc/methods.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nhwc/direct.cpp"
#include <hwy/foreach_target.h>

#include "kernels/clamp-inl.h"
#include "kernels/partial-inl.h"

#ifndef MILRUN_KERNELS_NHWC_DIRECT_TYPES
#define MILRUN_KERNELS_NHWC_DIRECT_TYPES
namespace milrun::kernels {
namespace {

constexpr int kGroupOutputs = 8;

/// Some taps that are neighbours along the width, and the positions that they meet for a group of outputs.
struct TapRun {
  int64_t input;    ///< The offset of the first position, which may be in the pad.
  int64_t weights;  ///< The offset of the first tap.
  std::uint32_t inside;
};

/// Up to kGroupOutputs neighbouring outputs.
struct OutputGroup {
  const float* x;
  std::span<const TapRun> runs;
  int64_t spacing;  ///< Between the positions of a run.
  int64_t channels;
  const float* weights;  ///< [output of the group, tap, channel]
  int64_t filter_size;
  const float* bias;
  int64_t filters;
  int64_t count;
  float* out;
  const Clamp* clamp;  ///< May be null.
};

using GroupKernel = void (*)(const OutputGroup&);

}  // namespace
}  // namespace milrun::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {
namespace {

using ChannelTag = hn::ScalableTag<float>;
using Channels = hn::Vec<ChannelTag>;
constexpr int64_t kChannelLanes = hn::MaxLanes(ChannelTag());

/// Each position is loaded once, for all the outputs whose taps meet it.
template <int kTaps, int kStride, int kOutputs, bool kHasPad, class Shuffle>
HWY_INLINE void add_run(const OutputGroup& group, const TapRun& run, const float* filter, int64_t channel,
                        const Shuffle& shuffle, Channels* sums) {
  const ChannelTag d;
  Channels weights[kTaps];
#pragma GCC unroll 7
  for (int tap = 0; tap < kTaps; ++tap)
    weights[tap] = hn::LoadU(d, filter + run.weights + tap * group.channels + channel);
  int64_t at = run.input + channel;
  const std::uint32_t inside = run.inside;
#pragma GCC unroll 24
  for (int position = 0; position < (kOutputs - 1) * kStride + kTaps; ++position, at += group.spacing) {
    if (kHasPad && ((inside >> position) & 1U) == 0) continue;
    const Channels value = shuffle(hn::LoadU(d, group.x + at));
#pragma GCC unroll 7
    for (int tap = position % kStride; tap < kTaps; tap += kStride) {
      const int output = (position - tap) / kStride;
      if (position >= tap && output < kOutputs) sums[output] = hn::MulAdd(value, weights[tap], sums[output]);
    }
  }
}

/// With kIsGrouped, neighbouring channels make groups whose size is a power of two. In turn j, output channel c then
/// takes input channel c ^ j, so one shuffle serves all the groups in a vector.
template <int kTaps, int kStride, int kOutputs, bool kIsGrouped = false>
void sum_depthwise(const OutputGroup& given) {
  const ChannelTag d;
  const OutputGroup group = given;
  constexpr std::uint32_t kAll = (1U << ((kOutputs - 1) * kStride + kTaps)) - 1;
  const int64_t last = group.channels - kChannelLanes;
  // The last vector overlaps the one before it.
  for (int64_t channel = 0;; channel = std::min(channel + kChannelLanes, last)) {
    Channels sums[kOutputs];
    const Channels bias = hn::LoadU(d, group.bias + channel);
#pragma GCC unroll 8
    for (auto& sum : sums) sum = bias;
    for (int64_t turn = 0; turn < (kIsGrouped ? group.filters : 1); ++turn) {
      const hn::RebindToSigned<ChannelTag> ints;
      const auto sources = hn::IndicesFromVec(d, hn::Xor(hn::Iota(ints, 0), hn::Set(ints, static_cast<int32_t>(turn))));
      const auto shuffle = [&](Channels value)
                               HWY_ATTR { return kIsGrouped ? hn::TableLookupLanes(value, sources) : value; };
      const float* filter = group.weights + turn * group.filter_size;
      for (const TapRun& run : group.runs) {
        if ((run.inside & kAll) == kAll) {
          add_run<kTaps, kStride, kOutputs, false>(group, run, filter, channel, shuffle, sums);
        } else {
          add_run<kTaps, kStride, kOutputs, true>(group, run, filter, channel, shuffle, sums);
        }
      }
    }
    if (group.clamp != nullptr) apply_clamp<kOutputs>(*group.clamp, sums);
#pragma GCC unroll 8
    for (int i = 0; i < kOutputs; ++i) {
      if (i < group.count) hn::StoreU(sums[i], d, group.out + i * group.channels + channel);
    }
    if (channel == last) return;
  }
}

/// Many feature maps are a multiple of 7 wide.
template <int kTaps, int kStride, bool kIsGrouped = false>
void sum_depthwise_group(const OutputGroup& group) {
  if constexpr (kHasMasks && kTaps > 1) {
    if (group.count < kGroupOutputs) return sum_depthwise<kTaps, kStride, kGroupOutputs - 1, kIsGrouped>(group);
  }
  sum_depthwise<kTaps, kStride, kGroupOutputs, kIsGrouped>(group);
}

template <int kFilters>
void sum_dots_of(const OutputGroup& given, int64_t filter) {
  const ChannelTag d;
  const OutputGroup group = given;
  Channels sums[kGroupOutputs][kFilters];
#pragma GCC unroll 24
  for (int i = 0; i < kGroupOutputs * kFilters; ++i) sums[i / kFilters][i % kFilters] = hn::Zero(d);
  for (const TapRun& run : group.runs) {
    const std::uint32_t inside = run.inside;
    for (int64_t channel = 0; channel < group.channels; channel += kChannelLanes) {
      const FirstLanes lanes(group.channels - channel);
      Channels weights[kFilters];
#pragma GCC unroll 3
      for (int j = 0; j < kFilters; ++j)
        weights[j] = lanes.load(group.weights + (filter + j) * group.filter_size + run.weights + channel);
      int64_t at = run.input + channel;
#pragma GCC unroll 8
      for (int i = 0; i < kGroupOutputs; ++i, at += group.spacing) {
        if (HWY_UNLIKELY(((inside >> i) & 1U) == 0)) continue;
        const Channels value = lanes.load(group.x + at);
#pragma GCC unroll 3
        for (int j = 0; j < kFilters; ++j) sums[i][j] = hn::MulAdd(value, weights[j], sums[i][j]);
      }
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kGroupOutputs * kFilters; ++i) {
    const int64_t j = filter + i % kFilters;
    if (i / kFilters < group.count)
      group.out[i / kFilters * group.filters + j] =
          group.bias[j] + hn::GetLane(hn::SumOfLanes(d, sums[i / kFilters][i % kFilters]));
  }
}

void sum_dots(const OutputGroup& group) {
  int64_t filter = 0;
  if constexpr (kHasMasks) {
    for (; filter + 3 <= group.filters; filter += 3) sum_dots_of<3>(group, filter);
  }
  for (; filter < group.filters; ++filter) sum_dots_of<1>(group, filter);
}

}  // namespace

GroupKernel dots_kernel() { return &sum_dots; }

/// Null if there is none for runs of that many taps.
GroupKernel depthwise_kernel(int64_t taps, int64_t stride, int64_t group_size) {
  if (group_size > kChannelLanes) return nullptr;
  if (group_size > 1 && taps == 1) return &sum_depthwise_group<1, 1, true>;
  if constexpr (kHasMasks) {
    if (group_size > 1 && taps == 3 && stride == 1) return &sum_depthwise_group<3, 1, true>;
  }
  if (group_size > 1) return nullptr;
  if (taps == 1) return &sum_depthwise_group<1, 1>;
#if HWY_TARGET != HWY_EMU128 && HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_SSE4
  if (taps == 3 && stride <= 2) return stride == 1 ? &sum_depthwise_group<3, 1> : &sum_depthwise_group<3, 2>;
  if (taps == 5 && stride <= 2) return stride == 1 ? &sum_depthwise_group<5, 1> : &sum_depthwise_group<5, 2>;
  if (taps == 7 && stride == 1) return &sum_depthwise_group<7, 1>;
#endif
  (void)stride;
  return nullptr;
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(dots_kernel);
HWY_EXPORT(depthwise_kernel);

/// [output of a group or turn, tap, channel of the whole input]
struct ChannelsLastFilters {
  Buffer values;
};

const float* channels_last_filters(const Convolution& conv) {
  const auto reorder = [&] {
    const int64_t taps = conv.taps();
    const int64_t channels = conv.groups * conv.inputs;
    ChannelsLastFilters filters{Buffer(conv.outputs * taps * channels * sizeof(float))};
    const Buffer stored(filters.values.capacity());
    decode_floats(*conv.weight.stored, 0, conv.outputs * taps * channels, stored.as<float>());
    const bool is_depthwise = conv.inputs == 1;
    if (conv.groups > 1 && !is_depthwise) {
      float* to = filters.values.as<float>();
      for (int64_t turn = 0; turn < conv.inputs; ++turn) {
        for (int64_t i = 0; i < taps * channels; ++i) {
          const int64_t c = i % channels;
          *to++ = stored.as<float>()[(c * conv.inputs + ((c ^ turn) & (conv.inputs - 1))) * taps + i / channels];
        }
      }
      return filters;
    }
    for (int64_t i = 0; i < conv.outputs; ++i) {
      transpose(stored.as<float>() + i * conv.inputs * taps, is_depthwise ? conv.outputs * taps : taps, channels, taps,
                filters.values.as<float>() + i * taps * channels, channels);
    }
    return filters;
  };
  return cache_for(conv.weight.stored->derived, {-2, conv.groups}).get<ChannelsLastFilters>(reorder).values.as<float>();
}

/// Walks over the outputs in groups. A run has `run_taps` taps: one, or all those along the width.
class GroupWalk {
 public:
  GroupWalk(const Convolution& conv, int64_t run_taps) : conv_(conv), run_taps_(run_taps) {}

  /// `work` is the multiplications of one output position. `finish` gets outputs of one row, to be filled by `walk`.
  void for_each_piece(const Context& context, int64_t work,
                      FunctionRef<void(int64_t row, Range columns)> finish) const {
    constexpr int64_t kPieceFloats = 4096;
    const int64_t width = conv_.axes[2].output;
    const int64_t rows = conv_.batch * conv_.output_size() / width;
    const int64_t most = round_up(ceil_div(kPieceFloats, conv_.groups * conv_.outputs), kGroupOutputs);
    const int64_t length = width <= 4 * most ? width : most;
    const int64_t pieces = ceil_div(width, length);
    const int64_t grain = ceil_div(8 * kStreamGrain, length * work);
    parallel_ranges(context.threads, rows * pieces, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        if (grain == 1) StopCheck::poll();
        const int64_t first = i % pieces * length;
        finish(i / pieces, {first, std::min(length, width - first)});
      }
    });
  }

  /// `group` has all but its place. `stride` is that of its outputs.
  void walk(GroupKernel kernel, OutputGroup group, int64_t row, Range columns, int64_t stride) const {
    const auto& [depth, height, width] = conv_.axes;
    thread_local std::vector<TapRun> rows;
    thread_local std::vector<TapRun> runs;
    find_input_rows(row, rows);
    runs.resize(rows.size() * (width.taps / run_taps_));
    const int64_t step = run_taps_ == 1 ? width.stride : 1;
    group.x = conv_.x;
    group.spacing = step * conv_.x_stride;
    const int64_t size = columns.count % (kGroupOutputs - 1) == 0 ? kGroupOutputs - 1 : kGroupOutputs;
    for (int64_t x = columns.first; x < columns.end(); x += size, group.out += size * stride) {
      group.count = std::min(size, columns.end() - x);
      TapRun* run = runs.data();
      for (int64_t tap = 0; tap < width.taps; tap += run_taps_) {
        const int64_t left = x * width.stride + tap * width.dilation - width.pad;
        const std::uint32_t inside = inside_bits(left, step, width.input);
        if (inside == 0) continue;
        for (const TapRun& input_row : rows)
          *run++ = {input_row.input + left * conv_.x_stride, input_row.weights + tap * group.channels, inside};
      }
      group.runs = {runs.data(), run};
      kernel(group);
    }
  }

 private:
  /// Bit i says whether first + i * step is from 0 to size - 1.
  static std::uint32_t inside_bits(int64_t first, int64_t step, int64_t size) {
    const auto below = [&](int64_t position) {
      const int64_t count = position <= first ? 0 : step == 1 ? position - first : ceil_div(position - first, step);
      return count >= 32 ? ~0U : (1U << count) - 1;
    };
    return below(size) & ~below(0);
  }

  void find_input_rows(int64_t row, std::vector<TapRun>& rows) const {
    const auto& [depth, height, width] = conv_.axes;
    const int64_t slab = row / height.output;
    const int64_t image = slab / depth.output;
    rows.clear();
    for (int64_t tap_z = 0; tap_z < depth.taps; ++tap_z) {
      const int64_t z = slab % depth.output * depth.stride + tap_z * depth.dilation - depth.pad;
      for (int64_t tap_y = 0; tap_y < height.taps && z >= 0 && z < depth.input; ++tap_y) {
        const int64_t y = row % height.output * height.stride + tap_y * height.dilation - height.pad;
        if (y < 0 || y >= height.input) continue;
        rows.push_back({((image * depth.input + z) * height.input + y) * width.input * conv_.x_stride,
                        (tap_z * height.taps + tap_y) * width.taps * conv_.groups * conv_.inputs});
      }
    }
  }

  const Convolution& conv_;
  int64_t run_taps_;
};

}  // namespace

bool has_narrow_groups(const Convolution& conv) {
  return conv.groups > 1 && conv.inputs > 1 && conv.inputs == conv.outputs &&
         std::has_single_bit<uint64_t>(conv.inputs) &&
         HWY_DYNAMIC_DISPATCH(depthwise_kernel)(1, 1, conv.inputs) != nullptr;
}

void convolve_nhwc_depthwise(const Context& context, const Convolution& conv) {
  const ConvAxis& width = conv.axes[2];
  GroupKernel kernel =
      width.dilation == 1 ? HWY_DYNAMIC_DISPATCH(depthwise_kernel)(width.taps, width.stride, conv.inputs) : nullptr;
  const GroupWalk groups(conv, kernel != nullptr ? width.taps : 1);
  if (kernel == nullptr) kernel = HWY_DYNAMIC_DISPATCH(depthwise_kernel)(1, 1, conv.inputs);
  const float* weights = channels_last_filters(conv);
  const int64_t channels = conv.groups * conv.inputs;
  const int64_t stride = conv.groups * conv.outputs;
  const int64_t multiplier = stride / channels;
  std::vector<float> biases(multiplier > 1 || conv.bias == nullptr ? stride : 0);
  if (multiplier > 1 && conv.bias != nullptr)
    transpose(conv.bias, multiplier, channels, multiplier, biases.data(), channels);
  groups.for_each_piece(context, stride * conv.inputs * conv.taps(), [&](int64_t row, Range columns) {
    const int64_t position = row * width.output + columns.first;
    float* out = conv.out + position * stride;
    // With several outputs to a channel, each is computed apart, and then they are interleaved.
    thread_local Buffer scratch;
    float* apart = multiplier > 1 ? scratch.reserve_for<float>(columns.count * stride) : out;
    const int64_t size = columns.count * channels;
    for (int64_t i = 0; i < multiplier; ++i) {
      const OutputGroup group{.channels = channels,
                              .weights = weights + i * conv.taps() * channels,
                              .filter_size = conv.taps() * channels,
                              .bias = biases.empty() ? conv.bias : &biases[i * channels],
                              .filters = conv.inputs,
                              .out = apart + i * size,
                              .clamp = conv.clamp ? &*conv.clamp : nullptr};
      groups.walk(kernel, group, row, columns, channels);
    }
    if (multiplier > 1) transpose(apart, size, multiplier, size, out, multiplier);
    if (conv.epilogue != nullptr && !conv.clamp) (*conv.epilogue)({position, columns.count, 0, stride});
  });
}

void convolve_nhwc_dots(const Context& context, const Convolution& conv) {
  const GroupWalk groups(conv, 1);
  const std::vector<float> zeros(conv.outputs);
  OutputGroup shared{.channels = conv.inputs,
                     .weights = channels_last_filters(conv),
                     .filter_size = conv.taps() * conv.inputs,
                     .bias = conv.bias != nullptr ? conv.bias : zeros.data(),
                     .filters = conv.outputs};
  groups.for_each_piece(context, conv.outputs * shared.filter_size, [&](int64_t row, Range columns) {
    const int64_t position = row * conv.axes[2].output + columns.first;
    OutputGroup group = shared;
    group.out = conv.out + position * conv.outputs;
    groups.walk(HWY_DYNAMIC_DISPATCH(dots_kernel)(), group, row, columns, conv.outputs);
    if (conv.epilogue != nullptr) (*conv.epilogue)({position, columns.count, 0, conv.outputs});
  });
}

}  // namespace milrun::kernels
#endif
