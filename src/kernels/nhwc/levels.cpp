// Convolution of activations that the program declares as 8-bit. The input is turned into bytes once, with its pad.
// Four channels then make one word, so gathering the windows moves a quarter of the data, and they need no quantizing.
#include <algorithm>
#include <cstring>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/matmul/methods.h"
#include "kernels/nhwc/methods.h"
#include "kernels/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/nhwc/levels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"
#include "kernels/partial-inl.h"

HWY_BEFORE_NAMESPACE();
namespace milrun::kernels::HWY_NAMESPACE {

/// Writes the low byte of x * inverse + shift for some positions. It may write a vector's worth of bytes past them.
void write_levels(const float* x, int64_t x_stride, int64_t positions, int64_t channels, float inverse, float shift,
                  std::uint8_t* out) {
  const hn::ScalableTag<float> d;
  const hn::RebindToUnsigned<decltype(d)> words;
  const hn::Rebind<std::uint8_t, decltype(d)> bytes;
  for (; positions > 0; --positions, x += x_stride, out += round_up(channels, 4)) {
    for (int64_t c = 0; c < channels; c += FirstLanes::kAll) {
      const auto level =
          hn::MulAdd(FirstLanes(channels - c).load(x + c), hn::Set(d, inverse), hn::Set(d, math::kRounder + shift));
      hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(words, level)), bytes, out + c);
    }
  }
}

}  // namespace milrun::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace milrun::kernels {

HWY_EXPORT(write_levels);

void convolve_levels(const Context& context, const Convolution& given) {
  const WindowMatmul filters(given, 0, round_up(given.inputs, 4));
  const Convolution& conv = filters.conv();
  const Grid grid = conv.grid.value_or(Grid());
  const float shift = level_shift(grid);
  // The same convolution, of words that have their pad. Spare positions keep the threads' rows apart.
  constexpr int64_t kSpare = 4;
  Convolution words = conv;
  words.x_stride = words.inputs = ceil_div(conv.inputs, 4);
  for (ConvAxis& axis : words.axes) {
    axis.input = (axis.output - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
    axis.pad = 0;
  }
  const int64_t used = std::exchange(words.axes[2].input, words.axes[2].input + kSpare);
  const Shape rows{conv.batch, words.axes[0].input, words.axes[1].input};
  const int64_t position_bytes = 4 * words.inputs;
  const int64_t row_bytes = words.axes[2].input * position_bytes;
  thread_local Buffer scratch;
  auto* levels = scratch.reserve_for<std::uint8_t>(checked_mul(rows.count(), row_bytes));
  words.x = reinterpret_cast<const float*>(levels);
  const int zero = static_cast<int>(shift) & UINT8_MAX;
  parallel_ranges(context.threads, rows.count(), ceil_div(kStreamGrain, row_bytes), [&](int64_t begin, int64_t end) {
    const auto& [depth, height, width] = conv.axes;
    for (Shape at = unflatten(begin, rows); begin < end; ++begin, next_index(at, rows)) {
      const int64_t z = at[1] - depth.pad;
      const int64_t y = at[2] - height.pad;
      const int64_t first = std::clamp<int64_t>(width.pad, 0, used);
      const bool is_inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
      const int64_t last = is_inside ? std::clamp(width.pad + width.input, first, used) : first;
      std::uint8_t* row = levels + begin * row_bytes;
      std::memset(row, zero, first * position_bytes);
      if (first < last) {
        const int64_t position = ((at[0] * depth.input + z) * height.input + y) * width.input + first - width.pad;
        HWY_DYNAMIC_DISPATCH(write_levels)(conv.x + position * conv.x_stride, conv.x_stride, last - first, conv.inputs,
                                           1 / grid.scale, shift, row + first * position_bytes);
      }
      std::memset(row + last * position_bytes, zero, (used - last) * position_bytes);
    }
  });
  const WindowMatmul::Windows windows(words);
  Matmul problem = filters.problem();
  problem.epilogue = conv.epilogue;
  problem.clamp = conv.clamp;
  gemm_exact_int8(context, problem, &windows);
}

}  // namespace milrun::kernels
#endif
