// Chooses a convolution's method, and holds the two that are plain GEMMs: the weights of a group [outputs, inputs *
// taps] times either the input itself, or the im2col copy of a band of it.
#include "kernels/conv.h"

#include <algorithm>
#include <numeric>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/conv/im2col.h"
#include "kernels/conv/methods.h"
#include "kernels/matmul/methods.h"
#include "kernels/prepack.h"

namespace milrun::kernels {
namespace {

/// Whole rows of outputs, or a part of one row.
struct Band {
  int64_t rows;
  int64_t columns;
};

Band choose_band(const Convolution& conv) {
  const ConvAxis& height = conv.axes[1];
  const ConvAxis& width = conv.axes[2];
  // Bands of whole rows need a copy per horizontal tap; single rows need one per vertical tap.
  const int64_t row_copies = width.taps * std::min(height.taps, height.stride);
  const int64_t single_copies = height.taps * std::min(width.taps, width.stride);
  constexpr int64_t kLongRow = 128;
  const bool single_rows = height.output == 1 || (width.output >= kLongRow && single_copies <= row_copies);
  const int64_t floats_per_output =
      std::max<int64_t>(1, conv.inputs * conv.axes[0].taps * (single_rows ? single_copies : row_copies));

  // A band should stay in half of L2, yet be wide enough to pay for reading the weights, or for decoding them.
  constexpr int64_t kBandFloats = 48 << 10;
  const bool decodes = conv.weight.stored != nullptr && !may_prepack(*conv.weight.stored, Prepack::kGemm);
  const int64_t outputs = std::clamp<int64_t>(kBandFloats / floats_per_output,
                                              std::max<int64_t>(decodes ? 512 : 96, conv.outputs), 2048 + conv.outputs);
  constexpr int64_t kPanel = 16;
  if (single_rows)
    return {1, std::min(width.output, round_up(ceil_div(width.output, ceil_div(width.output, outputs)), kPanel))};
  // A few bands would not share evenly among threads, so then the threads share each GEMM instead.
  constexpr int64_t kFewBands = 6;
  if (height.output * width.output < kFewBands * outputs) return {height.output, width.output};
  const int64_t rows = ceil_div(outputs, width.output);
  const int64_t whole_panels = kPanel / std::gcd(kPanel, width.output);
  return {std::min(height.output, whole_panels <= 2 * rows ? round_up(rows, whole_panels) : rows), width.output};
}

/// The weights of one group times `count` columns of its input.
Matmul group_matmul(const Convolution& conv, int64_t group, const Matrix& input, int64_t count) {
  const int64_t k = conv.inputs * conv.taps();
  return {.m = conv.outputs, .n = count, .k = k, .a = conv.weights_of(group, k, 1), .b = input};
}

/// Computes `count` outputs, from output `first` on, in each channel of one group of one image.
void multiply_group(const Context& context, const Convolution& conv, std::optional<MatmulMethod> method, int64_t image,
                    int64_t group, const Matrix& input, int64_t first, int64_t count) {
  const int64_t row = (image * conv.groups + group) * conv.outputs;
  const auto shifted = [&](const Tile& tile) {
    (*conv.epilogue)({row + tile.row, tile.rows, first + tile.column, tile.columns});
  };
  const TileCallback epilogue(shifted);
  Matmul problem = group_matmul(conv, group, input, count);
  problem.out = conv.out + row * conv.output_size() + first;
  problem.out_stride = conv.output_size();
  problem.row_bias = conv.bias != nullptr ? conv.bias + group * conv.outputs : nullptr;
  problem.epilogue = conv.epilogue != nullptr ? &epilogue : nullptr;
  problem.method = method;
  matmul(context, problem);
}

void convolve_pointwise(const Context& context, const Convolution& conv, std::optional<MatmulMethod> method) {
  const int64_t size = conv.output_size();
  share_tasks(context, conv.batch * conv.groups, conv.inputs * conv.outputs * size, [&](const Context& own, int64_t i) {
    multiply_group(own, conv, method, i / conv.groups, i % conv.groups,
                   Matrix::column_major(conv.x + i * conv.inputs * size, size), 0, size);
  });
}

void convolve_im2col(const Context& context, const Convolution& conv, std::optional<MatmulMethod> method) {
  const ConvAxis& height = conv.axes[1];
  const ConvAxis& width = conv.axes[2];
  const Band band = choose_band(conv);
  const Im2col im2col(conv, band.rows, band.columns, band.rows == 1);
  const std::vector<int64_t> offsets = im2col.tap_offsets(conv.inputs);
  const int64_t channel_size = im2col.channel_size();
  const Shape bands{conv.batch, conv.groups, conv.axes[0].output, ceil_div(height.output, band.rows),
                    ceil_div(width.output, band.columns)};
  share_tasks(context, bands.count(), band.rows * band.columns * conv.outputs * std::ssize(offsets),
              [&](const Context& own, int64_t i) {
                const Shape at = unflatten(i, bands);
                const int64_t y = at[3] * band.rows;
                const int64_t x = at[4] * band.columns;
                thread_local Buffer scratch;
                auto* patches = scratch.reserve_for<float>(checked_mul(conv.inputs, channel_size));
                const float* input = conv.x + (at[0] * conv.groups + at[1]) * conv.inputs * conv.input_size();
                parallel_ranges(own.threads, conv.inputs, ceil_div(kStreamGrain, channel_size),
                                [&](int64_t begin, int64_t end) {
                                  for (int64_t c = begin; c < end; ++c)
                                    im2col.fill(input + c * conv.input_size(), at[2], y, x, patches + c * channel_size);
                                });
                const int64_t count = std::min(band.rows, height.output - y) * std::min(band.columns, width.output - x);
                // The last band may be so small that it is a GEMV.
                multiply_group(own, conv, count > kMaxGemvRows ? method : std::nullopt, at[0], at[1],
                               {.data = patches, .row_stride = 1, .k_stride = 0, .k_offsets = offsets.data()},
                               (at[2] * height.output + y) * width.output + x, count);
              });
}

}  // namespace

std::string to_string(const ConvMethod& method) {
  constexpr std::array kNames{"depthwise", "pointwise",     "im2col",        "col2im", "winograd2",     "winograd4",
                              "dots",      "narrow-groups", "small-filters", "phases", "channels-first"};
  std::string name = kNames.at(static_cast<size_t>(method.algorithm));
  if (method.matmul) name.append("+").append(to_string(*method.matmul));
  return name;
}

ConvMethod choose_method(Arithmetic arithmetic, const Convolution& conv) {
  constexpr int64_t kMostDepthwiseOutputs = 4;
  const auto matmul_for = [&](int64_t count) {
    return choose_method(arithmetic, group_matmul(conv, 0, Matrix::column_major(nullptr, count), count));
  };
  if (conv.inputs == 1 && conv.outputs <= kMostDepthwiseOutputs) return {ConvAlgorithm::kDepthwise};
  if (conv.output_size() == 0 || conv.is_pointwise())
    return {ConvAlgorithm::kPointwise, matmul_for(conv.output_size())};
  const Band band = choose_band(conv);
  return {ConvAlgorithm::kIm2col, matmul_for(band.rows * band.columns)};
}

void convolve(const Context& context, const Convolution& conv) {
  if (conv.batch * conv.outputs * conv.output_size() == 0) return;
  const ConvMethod method = conv.method ? *conv.method : choose_method(context.arithmetic, conv);
  if (method.algorithm == ConvAlgorithm::kDepthwise) {
    convolve_depthwise(context, conv);
  } else if (method.algorithm == ConvAlgorithm::kPointwise) {
    convolve_pointwise(context, conv, method.matmul);
  } else {
    convolve_im2col(context, conv, method.matmul);
  }
}

}  // namespace milrun::kernels
