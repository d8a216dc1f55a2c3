#include "kernels/conv.h"

#include <cmath>

#include "core/shape.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

ConvAxis any_axis(int64_t longest, bool transposed) {
  ConvAxis axis{0, 0, Trial::between(1, 4), Trial::between(1, 3), Trial::one_of({1, 1, 2, 3})};
  const int64_t span = (axis.taps - 1) * axis.dilation + 1;
  axis.pad = Trial::between(0, span);
  const int64_t padding = axis.pad + Trial::between(0, 2);
  if (transposed) {
    axis.input = Trial::between(1, longest);
    axis.output = std::max<int64_t>(1, (axis.input - 1) * axis.stride + span - padding);
  } else {
    axis.input = Trial::between(0, longest) + std::max<int64_t>(1, span - padding);
    axis.output = (axis.input + padding - span) / axis.stride + 1;
  }
  return axis;
}

std::vector<double> reference(const Convolution& conv, bool transposed) {
  const int64_t channels = conv.groups * conv.outputs;
  std::vector<double> out(conv.batch * channels * conv.output_size());
  for (int64_t i = 0; i < std::ssize(out) && conv.bias != nullptr; ++i)
    out[i] = conv.bias[i / conv.output_size() % channels];
  const auto& [z, y, x] = conv.axes;
  const Shape taps{z.taps, y.taps, x.taps};
  const Shape positions = transposed ? Shape{z.input, y.input, x.input} : Shape{z.output, y.output, x.output};
  for (int64_t position = 0; position < positions.count(); ++position) {
    for (int64_t tap = 0; tap < conv.taps(); ++tap) {
      int64_t other = 0;
      bool is_inside = true;
      for (int axis = 0; axis < 3; ++axis) {
        const ConvAxis& a = conv.axes.at(axis);
        const int64_t at =
            unflatten(position, positions)[axis] * a.stride + unflatten(tap, taps)[axis] * a.dilation - a.pad;
        const int64_t size = transposed ? a.output : a.input;
        is_inside = is_inside && at >= 0 && at < size;
        other = other * size + at;
      }
      for (int64_t row = 0; is_inside && row < conv.batch * channels; ++row) {
        const int64_t group = row % channels / conv.outputs;
        for (int64_t c = 0; c < conv.inputs; ++c) {
          const int64_t filter = transposed ? (group * conv.inputs + c) * conv.outputs + row % conv.outputs
                                            : row % channels * conv.inputs + c;
          const double input =
              conv.x[(row / conv.outputs * conv.inputs + c) * conv.input_size() + (transposed ? position : other)];
          out[row * conv.output_size() + (transposed ? other : position)] +=
              input * conv.weight.data[filter * conv.taps() + tap];
        }
      }
    }
  }
  return out;
}

void check(Trial& trial, Convolution conv, bool transposed, bool with_extremes) {
  std::vector<float> x = trial.normal(conv.batch * conv.groups * conv.inputs * conv.input_size());
  if (with_extremes) trial.add_extremes(x);
  const std::vector<float> weight = trial.normal(conv.groups * conv.inputs * conv.outputs * conv.taps());
  const std::vector<float> bias = trial.normal(conv.groups * conv.outputs);
  conv.x = x.data();
  conv.weight.data = weight.data();
  conv.bias = bias.data();
  const std::vector<double> expected = reference(conv, transposed);
  test::on_every_target([&](const Context& context) {
    std::vector<float> out(expected.size());
    std::vector<float> finished(expected.size(), -1);
    const auto copy_tile = [&](const Tile& tile) {
      for (int64_t i = tile.row; i < tile.row + tile.rows; ++i)
        std::copy_n(&out[i * conv.output_size() + tile.column], tile.columns,
                    &finished[i * conv.output_size() + tile.column]);
    };
    const TileCallback epilogue(copy_tile);
    conv.out = out.data();
    conv.epilogue = &epilogue;
    // One thread lets the kernel choose, and more are given the choice.
    conv.method.reset();
    if (context.threads > 1)
      conv.method =
          (transposed ? choose_transposed_method(context.arithmetic, conv) : choose_method(context.arithmetic, conv));
    (transposed ? convolve_transposed : convolve)(context, conv);
    test::require_close(finished, expected, 1e-4, 3e-4);
  });
}

TEST(Convolve, TheMethodFollowsTheSizes) {
  const ConvAxis one;
  const ConvAxis three_taps{.input = 16, .output = 16, .taps = 3, .pad = 1};
  const auto name = [](const Convolution& conv) { return to_string(choose_method(Arithmetic::kFp32, conv)); };
  EXPECT_EQ(name({.groups = 8, .axes = {one, three_taps, three_taps}}), "depthwise");
  EXPECT_EQ(name({.inputs = 8, .outputs = 8}), "pointwise+gemv");
  EXPECT_EQ(name({.inputs = 8, .outputs = 8, .axes = {one, one, {.input = 5, .output = 5}}}), "pointwise+gemm-fp32");
  const Convolution conv{.inputs = 8, .outputs = 8, .axes = {one, three_taps, three_taps}};
  EXPECT_EQ(name(conv), "im2col+gemm-fp32");
  EXPECT_EQ(to_string(choose_transposed_method(Arithmetic::kFp32, conv)), "col2im+gemm-fp32");
}

TEST(Convolve, MatchesDoublePrecision) {
  for (const bool transposed : {false, true}) {
    test::check_property([&](Trial& trial) {
      Convolution conv{Trial::between(0, 2), Trial::between(1, 3), Trial::one_of({1, 1, 2, 5}),
                       Trial::one_of({1, 2, 7})};
      const auto dims = static_cast<int>(Trial::between(1, 3));
      for (int axis = 3 - dims; axis < 3; ++axis)
        conv.axes.at(axis) = any_axis(dims == 1 ? 150 : dims == 2 ? 20 : 4, transposed);
      check(trial, conv, transposed, true);
    });
  }
}

TEST(Convolve, LargeInputsAreSplitIntoBands) {
  Trial trial(1);
  const ConvAxis one;
  check(trial, {1, 1, 40, 5, {one, {45, 45, 3, 1, 1, 1}, {37, 37, 3, 1, 1, 1}}}, false, false);
  check(trial, {1, 1, 2, 5, {one, {4, 2, 3, 1, 1, 0}, {2500, 2496, 5, 1, 1, 0}}}, false, false);
  check(trial, {1, 2, 1, 1, {one, {130, 65, 3, 2, 1, 1}, {70, 35, 3, 2, 1, 1}}}, false, false);
  check(trial, {1, 2, 1, 2, {one, one, {4200, 4200, 3, 1, 1, 1}}}, false, false);
  check(trial, {1, 1, 2, 20, {one, {17, 34, 4, 2, 1, 1}, {19, 38, 4, 2, 1, 1}}}, true, false);
  check(trial, {2, 2, 9, 7, {one, {9, 9}, {11, 11}}}, false, false);
}

}  // namespace
}  // namespace milrun::kernels
