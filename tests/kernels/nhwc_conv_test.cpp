// Convolution with the channels last.
#include <cmath>
#include <cstring>
#include <set>

#include "kernels/conv.h"
#include "kernels/decode.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/nhwc/methods.h"
#include "kernels/prepack.h"
#include "support/op_runner.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using enum Arithmetic;
using enum ConvAlgorithm;
using test::require;
using test::Trial;

constexpr ConvAxis kNoAxis;

/// An axis with these taps. Some of them may only ever meet the pad.
ConvAxis any_axis(int64_t taps, int64_t longest) {
  ConvAxis axis{0, 0, taps, Trial::one_of({1, 1, 2, 2, 3}), Trial::one_of({1, 1, 1, 2, 5})};
  const int64_t span = (taps - 1) * axis.dilation + 1;
  axis.pad = Trial::between(0, span);
  const int64_t pads = axis.pad + Trial::between(0, span);
  axis.input = Trial::between(0, longest) + std::max<int64_t>(1, span - pads);
  axis.output = (axis.input + pads - span) / axis.stride + 1;
  return axis;
}

ConvAxis any_transposed_axis(int64_t taps, int64_t longest) {
  ConvAxis axis{Trial::between(1, longest), 0, taps, Trial::between(1, taps), 1, Trial::between(0, taps)};
  axis.output = std::max<int64_t>(1, (axis.input - 1) * axis.stride + taps - axis.pad + Trial::between(-2, 2));
  return axis;
}

ConvAxis three_taps(int64_t input, int64_t before = 1, int64_t after = 1) {
  return {.input = input, .output = input + before + after - 2, .taps = 3, .pad = before};
}

/// One to three axes, with up to about `positions` in all.
std::array<ConvAxis, 3> any_axes(int64_t positions, ConvAxis (*make)(int64_t, int64_t) = any_axis) {
  const int64_t dims = Trial::between(1, 3);
  const int64_t longest = std::llround(std::pow(positions, 1.0 / static_cast<double>(dims)));
  return {dims > 2 ? make(Trial::between(1, 2), longest) : kNoAxis,
          dims > 1 ? make(Trial::between(1, 3), longest) : kNoAxis,
          make(dims > 2 ? Trial::between(1, 3) : Trial::one_of({1, 2, 3, 3, 5, 7}), longest)};
}

Shape filter_shape(const Convolution& conv, bool is_transposed = false) {
  return {conv.groups * (is_transposed ? conv.inputs : conv.outputs), is_transposed ? conv.outputs : conv.inputs,
          conv.axes[0].taps, conv.axes[1].taps, conv.axes[2].taps};
}

ConstantPtr prepackable(ConstantPtr filters) {
  allow_prepack(*filters, Prepack::kGemm);
  return filters;
}

ConstantPtr normal_filters(Trial& trial, const Shape& shape) { return make_floats(shape, trial.normal(shape.count())); }

/// A convolution with its operands. The input has gaps between its positions at times, which hold NaN.
class Layer {
 public:
  Layer(Trial& trial, const Convolution& sizes, ConstantPtr filters, bool is_transposed = false, int64_t gap = 0)
      : conv(sizes), filters_(std::move(filters)), is_transposed_(is_transposed) {
    conv.x_stride = conv.groups * conv.inputs + gap;
    x = trial.normal(conv.batch * conv.input_size() * conv.x_stride);
    for (int64_t end = conv.x_stride; end <= std::ssize(x); end += conv.x_stride)
      std::fill_n(x.begin() + end - gap, gap, NAN);
    if (gap % 2 == 0) bias_ = trial.normal(conv.groups * conv.outputs);
    conv.x = x.data();
    conv.bias = bias_.empty() ? nullptr : bias_.data();
    conv.weight = Matrix::row_major(*filters_, 0, 0);
  }

  // A copy would point into this one's operands.
  Layer(const Layer&) = delete;
  Layer(Layer&&) = default;

  static Layer any(Trial& trial, const Convolution& sizes, bool is_transposed = false) {
    Layer layer(trial, sizes, prepackable(normal_filters(trial, filter_shape(sizes, is_transposed))), is_transposed,
                Trial::one_of({0, 0, 1, 6}));
    if (Trial::between(0, 3) == 0)
      layer.x[Trial::between(0, std::ssize(layer.x) - 1)] = Trial::one_of({INFINITY, -INFINITY, NAN});
    if (Trial::between(0, 2) == 0) layer.conv.clamp = Clamp{-1, Trial::one_of({2.0F, INFINITY})};
    return layer;
  }

  ConvMethod choice(Arithmetic arithmetic) const {
    return (is_transposed_ ? choose_nhwc_transposed_method : choose_nhwc_method)(arithmetic, conv);
  }

  /// Holds each result to `share` of the size of a typical one, with the method that `choose` gives on each target.
  void check(Arithmetic arithmetic, double share, FunctionRef<ConvMethod()> choose) const {
    std::vector<double> expected = reference();
    const Clamp limits = conv.clamp.value_or(Clamp{-INFINITY, INFINITY});
    for (double& value : expected) value = std::clamp<double>(value, limits.low, limits.high);
    const int64_t channels = conv.groups * conv.outputs;
    std::vector<float> one_thread;
    test::on_every_target([&](const Context& context) {
      std::vector<float> out(expected.size(), 77);
      std::vector<float> finished(out);
      const auto finish_tile = [&](const Tile& tile) {
        for (int64_t i = 0; i < tile.rows * tile.columns; ++i) {
          const int64_t at = (tile.row + i / tile.columns) * channels + tile.column + i % tile.columns;
          finished[at] = out[at] = std::clamp(out[at], limits.low, limits.high);
        }
      };
      const TileCallback epilogue(finish_tile);
      Convolution call = conv;
      call.out = out.data();
      call.epilogue = &epilogue;
      call.method = choose();
      (is_transposed_ ? convolve_nhwc_transposed : convolve_nhwc)({context.threads, arithmetic}, call);
      if (context.threads == 1) {
        test::require_close(out, expected, 0, share * std::sqrt(conv.inputs * conv.taps() + 1));
        one_thread = out;
      }
      require(are_same(out, one_thread), "the thread count changes nothing");
      require(conv.clamp || are_same(finished, out), "every tile is finished");
    });
  }

  void check(Arithmetic arithmetic) const {
    check(arithmetic, share_for(arithmetic), [&] { return choice(arithmetic); });
  }

  void check(Arithmetic arithmetic, ConvAlgorithm algorithm) const {
    check(arithmetic, algorithm == kWinograd4 ? 1e-4 : share_for(arithmetic), [&] {
      const MicroKernels& kernels = micro_kernels();
      const bool has_int16 = arithmetic != kFp32 && algorithm != kWinograd4 && kernels.int16.gemm != nullptr;
      return ConvMethod{algorithm, has_int16 ? MatmulMethod::kGemmInt16 : MatmulMethod::kGemmFp32};
    });
  }

  Convolution conv;
  std::vector<float> x;

 private:
  static double share_for(Arithmetic arithmetic) {
    return arithmetic == kFp32 ? 1e-5 : arithmetic == kAsFp16 ? 2e-3 : 0.15;
  }

  static bool are_same(const std::vector<float>& a, const std::vector<float>& b) {
    return std::memcmp(a.data(), b.data(), a.size() * sizeof(float)) == 0 || test::snr_db(a, b) > 1000;
  }

  /// The position that a tap joins to `position`, or -1 in the pad.
  int64_t other_end(int64_t position, int64_t tap) const {
    int64_t other = 0;
    int64_t stride = 1;
    for (int i = 2; i >= 0; --i) {
      const ConvAxis& axis = conv.axes.at(i);
      const int64_t own_size = is_transposed_ ? axis.input : axis.output;
      const int64_t other_size = is_transposed_ ? axis.output : axis.input;
      const int64_t at = position % own_size * axis.stride + tap % axis.taps * axis.dilation - axis.pad;
      if (at < 0 || at >= other_size) return -1;
      other += at * std::exchange(stride, stride * other_size);
      position /= own_size;
      tap /= axis.taps;
    }
    return other + position * stride;
  }

  std::vector<double> reference() const {
    const int64_t channels = conv.groups * conv.outputs;
    const int64_t taps = conv.taps();
    std::vector<float> weights(filters_->shape.count());
    decode_floats(*filters_, 0, std::ssize(weights), weights.data());
    std::vector<double> out(conv.batch * conv.output_size() * channels);
    for (int64_t i = 0; i < std::ssize(out) && conv.bias != nullptr; ++i) out[i] = conv.bias[i % channels];
    const int64_t step = is_transposed_ ? conv.outputs * taps : taps;
    for (int64_t i = 0; i < conv.batch * (is_transposed_ ? conv.input_size() : conv.output_size()) * taps; ++i) {
      const int64_t other = other_end(i / taps, i % taps);
      if (other < 0) continue;
      const float* position = conv.x + (is_transposed_ ? i / taps : other) * conv.x_stride;
      double* sums = &out[(is_transposed_ ? other : i / taps) * channels];
      for (int64_t j = 0; j < channels; ++j) {
        const int64_t first = j / conv.outputs * conv.inputs;
        const float* weight = weights.data() +
                              (is_transposed_ ? first * conv.outputs + j % conv.outputs : j * conv.inputs) * taps +
                              i % taps;
        for (int64_t c = 0; c < conv.inputs; ++c) sums[j] += double{position[first + c]} * weight[c * step];
      }
    }
    return out;
  }

  ConstantPtr filters_;
  bool is_transposed_;
  std::vector<float> bias_;
};

Layer normal_layer(Trial& trial, const Convolution& sizes, bool is_transposed = false) {
  return {trial, sizes, prepackable(normal_filters(trial, filter_shape(sizes, is_transposed))), is_transposed};
}

TEST(NhwcConv, TheMethodFollowsTheSizes) {
  Trial trial(1);
  const std::array image{kNoAxis, three_taps(28), three_taps(28)};
  const auto algorithm = [&](const Convolution& sizes, bool is_transposed = false) {
    return normal_layer(trial, sizes, is_transposed).choice(kFp32).algorithm;
  };
  EXPECT_EQ(algorithm({1, 32, 1, 1, image}), kDepthwise);
  EXPECT_EQ(algorithm({1, 1, 32, 2, image}), kDots);
  EXPECT_EQ(algorithm({1, 1, 32, 32, {kNoAxis, {9, 9}, {9, 9}}}), kPointwise);
  EXPECT_EQ(algorithm({1, 1, 32, 32, {kNoAxis, kNoAxis, three_taps(200)}}), kIm2col);
  EXPECT_EQ(algorithm({1, 1, 64, 64, image}), kWinograd2);
  EXPECT_EQ(algorithm({1, 16, 2, 2, image}), kNarrowGroups);
  EXPECT_EQ(algorithm({1, 1, 3, 32, image}), kSmallFilters);
  EXPECT_EQ(algorithm({1, 4, 24, 24, image}), kSmallFilters);
  EXPECT_EQ(algorithm({1, 16, 3, 3, image}), kChannelsFirst);
  EXPECT_EQ(algorithm({1, 1, 32, 32, {kNoAxis, kNoAxis, {9, 18, 2, 2}}}, true), kPhases);
  EXPECT_EQ(algorithm({1, 1, 32, 32, {kNoAxis, kNoAxis, {9, 19, 2, 2, 2}}}, true), kChannelsFirst);
  EXPECT_EQ(algorithm({1, 1, 8, 8, {kNoAxis, kNoAxis, {2, 4000, 2000, 2000}}}, true), kChannelsFirst);
  const Convolution large{1, 1, 64, 64, image};
  EXPECT_EQ(Layer(trial, large, normal_filters(trial, filter_shape(large))).choice(kFp32).algorithm, kChannelsFirst)
      << "the filters may have no copy";
}

TEST(NhwcConv, DepthwiseMatchesDoublePrecision) {
  test::check_property([](Trial& trial) {
    Layer::any(trial, {Trial::between(1, 2), Trial::between(16, 40), 1, Trial::one_of({1, 1, 1, 2, 3}), any_axes(50)})
        .check(kFp32, kDepthwise);
  });
}

TEST(NhwcConv, DotsMatchDoublePrecision) {
  test::check_property([](Trial& trial) {
    Layer::any(trial, {Trial::between(1, 2), 1, Trial::between(16, 40), Trial::between(1, 7), any_axes(50)})
        .check(kFp32, kDots);
  });
}

TEST(NhwcConv, PointwiseMatchesDoublePrecision) {
  test::check_property([](Trial& trial) {
    const int64_t width = Trial::between(1, 60);
    Layer::any(trial, {Trial::between(1, 2),
                       Trial::between(1, 3),
                       Trial::between(1, 70),
                       Trial::between(8, 40),
                       {kNoAxis, kNoAxis, {width, width}}})
        .check(Trial::one_of({kFp32, kAsFp16, kAsInt8}));
  });
}

TEST(NhwcConv, Im2colMatchesDoublePrecision) {
  test::check_property([](Trial& trial) {
    Layer::any(trial, {Trial::between(1, 2), Trial::one_of({1, 1, 2}), Trial::one_of({1, 3, 16, 21, 40}),
                       Trial::between(8, 36), any_axes(30)})
        .check(Trial::one_of({kFp32, kAsFp16, kAsFp16, kAsInt8}), kIm2col);
  });
}

TEST(NhwcConv, WinogradMatchesDoublePrecisionAndKeepsAnInfinityInPlace) {
  test::check_property([](Trial& trial) {
    const auto plain = [] { return three_taps(Trial::between(3, 9), Trial::between(0, 3), Trial::between(0, 2)); };
    const bool is_deep = Trial::between(0, 4) == 0;
    const Layer layer = Layer::any(trial, {is_deep ? 1 : Trial::between(1, 2),
                                           1,
                                           Trial::between(16, 35),
                                           Trial::between(8, is_deep ? 17 : 36),
                                           {is_deep ? any_axis(Trial::between(1, 3), 2) : kNoAxis, plain(), plain()}});
    const int64_t form = Trial::between(0, 2);
    layer.check(form == 0 ? kFp32 : kAsFp16, form == 2 ? kWinograd4 : kWinograd2);
  });
}

TEST(NhwcConv, WinogradDeclinesOnlyWhatItMust) {
  if (micro_kernels().int16.gemm == nullptr) GTEST_SKIP() << "this CPU has no vector instructions";
  Trial trial(2);
  for (const ConvMethod method :
       {ConvMethod{kWinograd2, MatmulMethod::kGemmInt16}, ConvMethod{kWinograd4, MatmulMethod::kGemmFp32}}) {
    Layer layer = normal_layer(trial, {1, 1, 32, 32, {kNoAxis, three_taps(12), three_taps(12)}});
    std::vector<float> out(layer.x.size());
    layer.conv.out = out.data();
    const WindowMatmul windows(layer.conv, 0);
    const auto accepts = [&] { return convolve_winograd({1, kAsFp16}, windows, windows.problem(), method); };
    EXPECT_TRUE(accepts());
    const float kept = std::exchange(layer.x[999], INFINITY);
    EXPECT_FALSE(accepts());
    layer.x[999] = kept;
    for (float& value : layer.x) value = std::round(value);
    EXPECT_FALSE(accepts()) << "fp16 is exact on whole numbers";
  }
}

TEST(NhwcConv, WinogradKeepsEachOutputToItsOwnWindow) {
  if (micro_kernels().int16.gemm == nullptr) GTEST_SKIP() << "this CPU has no vector instructions";
  Trial trial(8);
  const Convolution sizes{2, 1, 20, 70, {kNoAxis, three_taps(9), three_taps(14)}};
  // Scattered positions are far larger than the rest, which may be masked altogether.
  for (const auto& [rest, scattered] : {std::pair{0.0F, 1.0F}, {1.0F, 60000.0F}}) {
    Layer layer(trial, sizes, prepackable(normal_filters(trial, filter_shape(sizes))), false, rest == 0 ? 1 : 0);
    for (int64_t i = 0; i < std::ssize(layer.x); ++i)
      layer.x[i] *= i / layer.conv.x_stride % 31 == 0 ? scattered : rest;
    const auto result = [&](const Context& context, ConvMethod method) {
      std::vector<float> out(sizes.batch * sizes.output_size() * sizes.outputs);
      Convolution call = layer.conv;
      call.out = out.data();
      call.method = method;
      convolve_nhwc(context, call);
      return out;
    };
    const std::vector<float> direct = result({}, {kIm2col, MatmulMethod::kGemmFp32});
    test::on_every_target([&](const Context& context) {
      const ConvMethod method{kWinograd4, MatmulMethod::kGemmFp32};
      const std::vector<float> out = result({context.threads, kAsFp16}, method);
      EXPECT_TRUE(out == result({1, kAsFp16}, method));
      double worst = INFINITY;
      for (size_t i = 0; i < out.size(); i += sizes.outputs)
        worst = std::min(worst, test::snr_db(std::span(out).subspan(i, 70), std::span(direct).subspan(i, 70)));
      EXPECT_GE(worst, 100) << rest;
    });
  }
}

TEST(NhwcConv, PhasesMatchDoublePrecision) {
  test::check_property([](Trial& trial) {
    const Convolution sizes{Trial::between(1, 2), 1, Trial::one_of({1, 5, 16, 35}), Trial::between(8, 36),
                            any_axes(30, any_transposed_axis)};
    Layer::any(trial, sizes, true).check(Trial::one_of({kFp32, kAsFp16, kAsInt8}), kPhases);
  });
}

TEST(NhwcConv, ChannelsFirstMatchesDoublePrecision) {
  test::check_property([](Trial& trial) {
    const bool is_transposed = Trial::flip();
    const Convolution sizes{Trial::between(1, 2), Trial::between(1, 4), Trial::between(1, 5), Trial::between(1, 9),
                            any_axes(30, is_transposed ? any_transposed_axis : any_axis)};
    Layer::any(trial, sizes, is_transposed).check(kFp32, kChannelsFirst);
  });
}

TEST(NhwcConv, NarrowGroupsMatchDoublePrecision) {
  Trial trial(7);
  const ConvAxis halving{.input = 19, .output = 10, .taps = 3, .stride = 2, .pad = 1};
  const ConvAxis dilated{.input = 9, .output = 9, .taps = 2, .dilation = 2, .pad = 1};
  // Without a given method, each instruction set takes the groups that fit in its vectors.
  for (const int64_t size : {2, 4, 8, 16}) {
    for (const ConvAxis& width : {three_taps(14), three_taps(17), halving, dilated, ConvAxis{5, 5}})
      normal_layer(trial, {2, 16 / size + 3, size, size, {kNoAxis, three_taps(3), width}}).check(kFp32);
  }
}

TEST(NhwcConv, SmallFiltersMatchDoublePrecision) {
  test::check_property([](Trial& trial) {
    const ConvAxis height = Trial::flip() ? kNoAxis : any_axis(Trial::between(1, 3), 7);
    Layer::any(trial, {Trial::between(1, 2),
                       Trial::one_of({1, 1, 3}),
                       Trial::one_of({1, 3, 4, 17}),
                       Trial::between(8, 70),
                       {kNoAxis, height, any_axis(Trial::between(2, 5), 12)}})
        .check(kFp32, kSmallFilters);
  });
}

TEST(NhwcConv, LargeLayersAreSplitAmongThreads) {
  Trial trial(3);
  const ConvAxis dilated{.input = 6, .output = 6, .taps = 3, .dilation = 4, .pad = 4};
  const ConvAxis doubling{.input = 12, .output = 24, .taps = 4, .stride = 2, .pad = 1};
  normal_layer(trial, {1, 16, 1, 1, {kNoAxis, three_taps(3), three_taps(1100)}}).check(kFp32, kDepthwise);
  normal_layer(trial, {1, 1, 16, 4, {kNoAxis, kNoAxis, three_taps(4200)}}).check(kFp32, kDots);
  normal_layer(trial, {1, 1, 3, 16, {kNoAxis, three_taps(2), three_taps(2003)}}).check(kFp32, kSmallFilters);
  normal_layer(trial, {2, 2, 3, 33, {kNoAxis, three_taps(37), three_taps(41)}}).check(kFp32, kSmallFilters);
  normal_layer(trial, {2, 1, 200, 17, {kNoAxis, kNoAxis, three_taps(150)}}).check(kAsFp16, kIm2col);
  normal_layer(trial, {2, 1, 300, 40, {kNoAxis, dilated, dilated}}).check(kAsFp16, kIm2col);
  normal_layer(trial, {1, 1, 32, 33, {kNoAxis, doubling, doubling}}, true).check(kAsFp16, kPhases);
  // Many bands of tiles, then output channels that the threads share, and then several blocks of K.
  for (const Convolution& sizes : {Convolution{2, 1, 16, 9, {kNoAxis, three_taps(39), three_taps(41)}},
                                   Convolution{1, 1, 16, 150, {kNoAxis, three_taps(7), three_taps(9)}},
                                   Convolution{1, 1, 530, 17, {kNoAxis, three_taps(5), three_taps(6)}}}) {
    const Layer layer = normal_layer(trial, sizes);
    layer.check(kFp32, kWinograd2);
    layer.check(kAsFp16, kWinograd2);
    layer.check(kAsFp16, kWinograd4);
  }
}

TEST(NhwcConv, ChannelsThatAreComputedAgainGetTheirEpilogueOnce) {
  Trial trial(5);
  for (const int64_t taps : {1, 3}) {
    const ConvAxis axis{.input = 18, .output = 18, .taps = taps, .pad = taps / 2};
    const Convolution sizes{1, 1, 96, 64, {kNoAxis, axis, axis}};
    const int64_t filter_size = sizes.inputs * sizes.taps();
    // Every eighth filter ignores the huge first channel.
    std::vector<float> weights = trial.normal(sizes.outputs * filter_size);
    for (int64_t j = 0; j < sizes.outputs; j += 8) std::fill_n(&weights[j * filter_size], sizes.taps(), 0.0F);
    Layer layer(trial, sizes, prepackable(make_floats(filter_shape(sizes), weights)));
    // The earlier calls decide when the epilogue runs.
    for (const float factor : {1.0F, 1e4F, 1.0F}) {
      for (size_t i = 0; i < layer.x.size(); i += sizes.inputs) layer.x[i] *= factor;
      std::vector<float> exact(sizes.output_size() * sizes.outputs);
      std::vector<float> out(exact.size());
      const auto add_one = [&](const Tile& tile) {
        for (int64_t i = 0; i < tile.rows * tile.columns; ++i)
          out[(tile.row + i / tile.columns) * sizes.outputs + tile.column + i % tile.columns] += 1;
      };
      const TileCallback epilogue(add_one);
      Convolution call = layer.conv;
      call.out = exact.data();
      convolve_nhwc({}, call);
      call.out = out.data();
      call.epilogue = &epilogue;
      test::on_every_target([&](const Context& context) {
        convolve_nhwc({context.threads, kAsFp16}, call);
        double worst = 0;
        for (size_t i = 0; i < out.size(); i += 8) worst = std::max<double>(worst, std::abs(out[i] - 1 - exact[i]));
        EXPECT_LT(worst, 2e-3 * std::sqrt(filter_size)) << taps << " taps";
      });
    }
  }
}

TEST(NhwcConv, ShortInputsShareOneCopyOfLongFilters) {
  Trial trial(6);
  const ConstantPtr filters = prepackable(normal_filters(trial, {8, 2, 1, 1, 31}));
  std::set<const DerivedCache*> caches;
  for (int64_t length = 1; length < 20; ++length) {
    const Layer layer(trial, {1, 1, 2, 8, {kNoAxis, kNoAxis, {length, length, 31, 1, 1, 15}}}, filters);
    caches.insert(WindowMatmul(layer.conv, 0).problem().b.source->cache);
  }
  EXPECT_EQ(caches.size(), 1U);
}

TEST(NhwcConv, AnEmptyInputLeavesTheBias) {
  Trial trial(4);
  for (const int64_t outputs : {1, 16}) {
    normal_layer(trial, {1, 1, 16, outputs, {kNoAxis, kNoAxis, three_taps(0, 2, 2)}}).check(kAsFp16);
    normal_layer(trial, {1, 16, 1, outputs, {kNoAxis, three_taps(0, 2, 2), three_taps(4)}}).check(kAsFp16);
  }
}

TEST(NhwcConv, LayersWithOtherSettingsMayShareTheirFilters) {
  int left = 20;
  test::check_property([&](Trial& trial) {
    if (left-- <= 0) return;
    const int64_t inputs = Trial::one_of({1, 16});
    const ConstantPtr filters = prepackable(normal_filters(trial, {32, inputs, 1, 3, 3}));
    for (int i = 0; i < 6; ++i) {
      const int64_t groups = Trial::one_of({1, 1, 2, 4, 16, 32});
      const Arithmetic arithmetic = Trial::one_of({kFp32, kAsFp16, kAsInt8});
      const int64_t longest = Trial::one_of({0, 1, 4});
      Layer(trial, {1, groups, inputs, 32 / groups, {kNoAxis, any_axis(3, longest), any_axis(3, longest)}}, filters)
          .check(arithmetic);
      Layer(trial, {1, 1, 32, inputs, {kNoAxis, any_transposed_axis(3, 3), any_transposed_axis(3, 3)}}, filters, true)
          .check(arithmetic);
      if (inputs == 1) continue;
      Layer(trial, {1, 1, inputs, 32, {kNoAxis, three_taps(3), three_taps(4)}}, filters)
          .check(arithmetic, arithmetic != kFp32 && Trial::flip() ? kWinograd4 : kWinograd2);
    }
  });
}

/// Both operands are 8-bit levels: any, or else all the lowest, which gives the largest sums.
Layer int8_layer(Trial& trial, Convolution sizes, bool is_extreme = false) {
  const int64_t lowest = is_extreme ? -255 : Trial::one_of<int64_t>({0, -128, -255, Trial::between(-255, 0)});
  const Grid grid{0.013F, static_cast<float>(lowest)};
  sizes.grid = grid;
  if (Trial::between(0, 2) == 0) sizes.clamp = Clamp{-1, 6};
  const Shape shape = filter_shape(sizes);
  const std::vector<int32_t> integers = trial.integers(shape.count(), -128, is_extreme ? -128 : 127);
  std::vector<float> scales(Trial::flip() ? 1 : sizes.outputs);
  for (float& scale : scales) scale = (is_extreme ? 1e-5F : 1e-3F) * static_cast<float>(Trial::between(0, 9));
  const Affine affine{test::typed(DType::kInt8, shape, {integers.begin(), integers.end()}),
                      make_floats({std::ssize(scales), 1, 1, 1, 1}, scales)};
  Layer layer(trial, sizes, prepackable(make_stored({DType::kFp32, shape}, affine)), false, Trial::between(0, 1));
  const std::vector<int32_t> levels = trial.integers(std::ssize(layer.x), 0, is_extreme ? 0 : 255);
  for (size_t i = 0; i < levels.size(); ++i) {
    if (!std::isnan(layer.x[i])) layer.x[i] = (grid.lowest + static_cast<float>(levels[i])) * grid.scale;
  }
  return layer;
}

TEST(NhwcConv, DeclaredInt8OperandsLoseNothing) {
  test::check_property([](Trial& trial) {
    const bool is_pointwise = Trial::between(0, 3) == 0;
    const int64_t inputs = Trial::between(3, is_pointwise ? 1500 : Trial::one_of({8, 40, 130}));
    const Layer layer =
        int8_layer(trial, {Trial::between(1, 2), 1, inputs, Trial::between(8, 36),
                           is_pointwise ? std::array{kNoAxis, kNoAxis, ConvAxis{11, 11}} : any_axes(20)});
    layer.check(kAsFp16, 2e-5, [&] {
      const WordKernels& int8 = micro_kernels().int8;
      if (int8.gemm == nullptr || int8.b.largest_weight < INT8_MAX) return layer.choice(kFp32);
      const ConvMethod method = layer.choice(kAsFp16);
      require(!is_pointwise || method.matmul == MatmulMethod::kGemmExactInt8, "the exact method is chosen");
      return method.matmul == MatmulMethod::kGemmExactInt8 ? method : layer.choice(kFp32);
    });
  });
}

TEST(NhwcConv, DeclaredInt8OperandsLoseNothingInWinogradsMethod) {
  int left = 20;
  test::check_property([&](Trial& trial) {
    if (left-- <= 0) return;
    const bool is_extreme = left % 5 == 0;
    const std::array axes{kNoAxis, three_taps(Trial::between(4, 6)), three_taps(Trial::between(4, 7))};
    const int64_t inputs = is_extreme ? kLongBlock : Trial::between(16, Trial::one_of({40, 600}));
    int8_layer(trial, {1, 1, inputs, Trial::between(8, 36), axes}, is_extreme).check(kAsFp16, 2e-5, [] {
      const bool has_int16 = micro_kernels().int16.gemm != nullptr;
      return ConvMethod{kWinograd2, has_int16 ? MatmulMethod::kGemmExactInt8 : MatmulMethod::kGemmFp32};
    });
  });
}

}  // namespace
}  // namespace milrun::kernels
