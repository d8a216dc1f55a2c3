// 3 by 3 convolution by Winograd's F(2x2, 3x3): a 2 by 2 tile of outputs takes 16 multiplications, and not 36.
//
// Each 4 by 4 tile of inputs is transformed to 16 values, called points, and so is each filter, once. For each point,
// one GEMM multiplies weights [outputs, inputs] by tiles [inputs, tiles]. The 16 sums of a tile are then transformed
// back to its four outputs.
#include <algorithm>
#include <atomic>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/conv/im2col.h"
#include "kernels/conv/methods.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/prepack.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/conv/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;

/// From the 4 by 4 inputs of each tile to its 16 points. Both sides have room for whole vectors.
void to_points(const float* inputs, const int64_t* offsets, int64_t tiles, float* points, int64_t stride) {
  const Floats d;
  const auto combine = [](hn::Vec<Floats>* v, int64_t apart) HWY_ATTR {
    const auto second = v[apart];
    v[0] = hn::Sub(v[0], v[2 * apart]);
    v[apart] = hn::Add(second, v[2 * apart]);
    v[2 * apart] = hn::Sub(v[2 * apart], second);
    v[3 * apart] = hn::Sub(second, v[3 * apart]);
  };
  for (int64_t tile = 0; tile < tiles; tile += hn::MaxLanes(d)) {
    hn::Vec<Floats> v[16];
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) v[i] = hn::LoadU(d, inputs + offsets[i] + tile);
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) combine(v + i, 4);
#pragma GCC unroll 4
    for (int64_t i = 0; i < 4; ++i) combine(v + 4 * i, 1);
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) hn::StoreU(v[i], d, points + i * stride + tile);
  }
}

/// From the 16 sums of each tile to its upper and its lower two outputs. Returns whether all are finite.
bool to_outputs(const float* sums, int64_t stride, int64_t tiles, float bias, float* upper, float* lower) {
  const Floats d;
  auto zeros = hn::Zero(d);
  for (int64_t tile = 0; tile < tiles; tile += hn::MaxLanes(d)) {
    hn::Vec<Floats> rows[2][4];
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) {
      const auto at = [&](int row) HWY_ATTR { return hn::LoadU(d, sums + (4 * row + i) * stride + tile); };
      rows[0][i] = hn::Add(hn::Add(at(0), at(1)), at(2));
      rows[1][i] = hn::Sub(hn::Sub(at(1), at(2)), at(3));
    }
#pragma GCC unroll 2
    for (int y = 0; y < 2; ++y) {
      const auto middle = hn::Add(rows[y][1], hn::Set(d, bias));
      const auto left = hn::Add(hn::Add(rows[y][0], middle), rows[y][2]);
      const auto right = hn::Sub(hn::Sub(middle, rows[y][2]), rows[y][3]);
      zeros = hn::MulAdd(hn::IfThenElseZero(hn::FirstN(d, tiles - tile), hn::Add(left, right)), hn::Zero(d), zeros);
      hn::StoreInterleaved2(left, right, d, (y == 0 ? upper : lower) + 2 * tile);
    }
  }
  return hn::AllFalse(d, hn::IsNaN(zeros));
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {
namespace {

HWY_EXPORT(to_points);
HWY_EXPORT(to_outputs);

constexpr int64_t kPoints = 16;
constexpr int64_t kWidestVector = 16;

/// [points, outputs, inputs]
struct PointWeights {
  ConstantPtr constant;
};

PointWeights transform_weights(const Constant& weights) {
  const int64_t filters = weights.shape.count() / 9;
  std::vector<float> taps(filters * 9);
  decode_floats(weights, 0, std::ssize(taps), taps.data());
  std::vector<float> points(kPoints * filters);
  const auto spread = [](float a, float b, float c) { return std::array{a, (a + b + c) / 2, (a - b + c) / 2, c}; };
  for (int64_t filter = 0; filter < filters; ++filter) {
    const float* g = &taps[filter * 9];
    const std::array rows{spread(g[0], g[1], g[2]), spread(g[3], g[4], g[5]), spread(g[6], g[7], g[8])};
    for (int64_t x = 0; x < 4; ++x) {
      const std::array column = spread(rows[0][x], rows[1][x], rows[2][x]);
      for (int64_t y = 0; y < 4; ++y) points[(4 * y + x) * filters + filter] = column[y];
    }
  }
  PointWeights result{make_floats({kPoints, filters}, points)};
  allow_prepack(*result.constant, Prepack::kGemm);
  return result;
}

/// `tiling` describes the input tiles as a convolution with 4 by 4 taps and a stride of 2, so that Im2col can gather
/// them. Returns false as `convolve_winograd` does.
bool convolve_band(const Context& context, const Convolution& conv, const Convolution& tiling, int64_t image,
                   int64_t first_row, int64_t rows) {
  const Constant& weights = *conv.weight.stored->derived.find<PointWeights>()->constant;
  const int64_t across = tiling.axes[2].output;
  const int64_t tiles = rows * across;
  // The GEMM is quicker on whole vectors. The extra tiles hold other inputs, and their results are not used.
  const int64_t columns = round_up(tiles, 8);
  const int64_t room = round_up(tiles, kWidestVector);
  // One more vector keeps the points of a tile in different cache sets, which saves ResNet-18 4% of its time.
  const int64_t point_stride = conv.inputs * room + kWidestVector;
  const int64_t sum_stride = conv.outputs * room + kWidestVector;
  thread_local Buffer shared;
  auto* points = shared.reserve_for<float>(kPoints * (point_stride + sum_stride));
  float* sums = points + kPoints * point_stride;
  const int64_t grain = ceil_div(kStreamGrain, kPoints * tiles);

  const Im2col im2col(tiling, rows, across, false);
  const std::vector<int64_t> offsets = im2col.tap_offsets(1);
  parallel_ranges(context.threads, conv.inputs, grain, [&](int64_t begin, int64_t end) {
    std::vector<float> patches(im2col.channel_size() + kWidestVector);
    for (int64_t c = begin; c < end; ++c) {
      im2col.fill(conv.x + (image * conv.inputs + c) * conv.input_size(), 0, first_row, 0, patches.data());
      HWY_DYNAMIC_DISPATCH(to_points)(patches.data(), offsets.data(), columns, points + c * room, point_stride);
    }
  });
  const auto matmul_at = [&](int64_t point) {
    return Matmul{.m = conv.outputs,
                  .n = columns,
                  .k = conv.inputs,
                  .a = Matrix::row_major(weights, point * conv.outputs * conv.inputs, conv.inputs),
                  .b = Matrix::column_major(points + point * point_stride, room),
                  .out = sums + point * sum_stride,
                  .out_stride = room};
  };
  // Points 5 and 6 are sums and differences of a tile's four inner inputs, so any huge input shows in them. They go
  // first, and the others skip the noise guard unless one of these was noisy. Guarding all 16 would cost ResNet-18 over
  // 5% of its time.
  constexpr int64_t kFirstChecked = 5;
  bool was_noisy[2] = {};
  parallel_for(context.threads, 2, [&](int64_t i) {
    Matmul problem = matmul_at(kFirstChecked + i);
    problem.was_noisy = &was_noisy[i];
    matmul({1, context.arithmetic}, problem);
  });
  parallel_for(context.threads, kPoints - 2, [&](int64_t i) {
    Matmul problem = matmul_at(i < kFirstChecked ? i : i + 2);
    problem.skips_noise_check = !was_noisy[0] && !was_noisy[1];
    matmul({1, context.arithmetic}, problem);
  });

  const int64_t width = conv.axes[2].output;
  const int64_t output_rows = std::min(2 * rows, conv.axes[1].output - 2 * first_row);
  std::atomic<bool> is_finite = true;
  parallel_ranges(context.threads, conv.outputs, grain, [&](int64_t begin, int64_t end) {
    std::vector<float> pairs(4 * room);
    for (int64_t c = begin; c < end; ++c) {
      if (!HWY_DYNAMIC_DISPATCH(to_outputs)(sums + c * room, sum_stride, tiles,
                                            conv.bias != nullptr ? conv.bias[c] : 0.0F, pairs.data(), &pairs[2 * room]))
        is_finite = false;
      float* out = conv.out + (image * conv.outputs + c) * conv.output_size() + 2 * first_row * width;
      for (int64_t y = 0; y < output_rows; ++y)
        std::copy_n(&pairs[2 * (y % 2 * room + y / 2 * across)], width, out + y * width);
    }
    if (conv.epilogue != nullptr)
      (*conv.epilogue)({image * conv.outputs + begin, end - begin, 2 * first_row * width, output_rows * width});
  });
  return is_finite;
}

}  // namespace

bool suits_winograd(const Convolution& conv) {
  // With fewer channels, the two transforms cost more than the GEMMs.
  constexpr int64_t kLeastChannels = 32;
  const auto is_plain = [](const ConvAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1 && axis.output > 1;
  };
  const ConvAxis& depth = conv.axes[0];
  return conv.weight.stored != nullptr && may_prepack(*conv.weight.stored, Prepack::kGemm) && conv.groups == 1 &&
         std::min(conv.inputs, conv.outputs) >= kLeastChannels && depth.taps * depth.input * depth.output == 1 &&
         depth.pad == 0 && is_plain(conv.axes[1]) && is_plain(conv.axes[2]) &&
         conv.output_size() >= kLeastWinogradOutputs;
}

bool convolve_winograd(const Context& context, const Convolution& conv) {
  // Inputs that are fp16 values already, such as pixels, lose nothing in fp16, so int16 would be the less accurate. The
  // noise guard cannot tell, since it sees only sums of them.
  const bool is_exact = context.arithmetic == Arithmetic::kAsFp16 &&
                        are_fp16_values(conv.x, conv.batch * conv.inputs * conv.input_size());
  const Context chosen{context.threads, is_exact ? Arithmetic::kFp32 : context.arithmetic};
  conv.weight.stored->derived.get<PointWeights>([&] { return transform_weights(*conv.weight.stored); });
  Convolution tiling = conv;
  for (ConvAxis& axis : std::span(tiling.axes).last<2>())
    axis = {axis.input, ceil_div(axis.output, 2), 4, 2, 1, axis.pad};
  // An even number of bands, each of a few panels.
  constexpr int64_t kBandTiles = 112;
  const int64_t down = tiling.axes[1].output;
  const int64_t wanted = ceil_div(down * tiling.axes[2].output, kBandTiles);
  const int64_t bands = std::min(down, wanted > 1 ? round_up(wanted, 2) : 1);
  std::atomic<bool> is_finite = true;
  share_tasks(chosen, conv.batch * bands, kPoints * kBandTiles * conv.inputs * conv.outputs,
              [&](const Context& own, int64_t i) {
                const int64_t first = down * (i % bands) / bands;
                if (!convolve_band(own, conv, tiling, i / bands, first, down * (i % bands + 1) / bands - first))
                  is_finite = false;
              });
  return is_finite;
}

}  // namespace milrun::kernels
#endif
