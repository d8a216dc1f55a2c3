// Pooling and resizing.
#include <bit>

#include "backends/gpu/device_state.h"
#include "backends/lowering/layer.h"
#include "backends/lowering/rules.h"
#include "ops/pool.h"
#include "ops/resize.h"

namespace milrun::backends {
namespace {

template <kernels::Pooling kPooling>
void lower_pool(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  Launcher<PoolParams> launch(builder, KernelName::kPool);
  PoolParams& params = launch.params;
  launch.read(params.x, builder.operand(call.tensor("x")));
  launch.write(params.result, builder.result(results[0]));
  params.count = results[0].count();
  const std::array<kernels::PoolAxis, 3> axes = ops::pool_axes(call);
  std::vector<kernels::ConvAxis> windows;
  int64_t turns = 1;
  for (const kernels::PoolAxis& axis : axes) {
    windows.push_back(
        {.input = axis.input, .output = axis.output, .taps = axis.window, .stride = axis.stride, .pad = axis.before});
    turns *= std::min(axis.window, axis.input) + (axis.window > 1 ? 1 : 0);
  }
  set_windows(params.windows, windows);
  // The windows reach less far than this, so a larger pad changes nothing.
  for (size_t i = 0; i < axes.size(); ++i)
    params.windows[2 - i].after = static_cast<int>(std::min(axes.at(i).after, kMostElements));
  launch.set(Setting::kMode, call.flag("exclude_padding_from_average") ? kernels::Pooling::kAverage : kPooling);
  launch.finish_each(params.count, turns);
}

void lower_resize(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const ops::Operand& x = call.tensor("x");
  const Shape& target = results[0].shape;
  const int planes = x.rank() - 2;
  if (!x.is_float() || planes < 0 || x.shape.slice(0, planes) != target.slice(0, planes))
    throw Declined{"it resizes integers, or other axes than the last two"};
  Launcher<ResizeParams> launch(builder, KernelName::kResize);
  ResizeParams& params = launch.params;
  launch.read(params.x, builder.operand(x));
  launch.write(params.result, builder.result(results[0]));
  const ops::Interpolation interpolation = ops::interpolation_of(call);
  std::vector<Word> taps;
  for (const int axis : {planes, planes + 1}) {
    for (int64_t i = 0; i < target[axis]; ++i) {
      const double position = interpolation.position(x.shape[axis], target[axis], i);
      const auto index = static_cast<Word>(position);
      taps.insert(taps.end(), {index, std::bit_cast<Word>(static_cast<float>(position - index))});
    }
  }
  launch.read(params.taps, builder.table(std::move(taps)));
  params.count = target.count();
  params.height = x.shape[planes];
  params.width = x.shape.back();
  params.rows = divisor_of(target[planes]);
  params.columns = divisor_of(target.back());
  launch.finish_each(params.count);
}

}  // namespace

std::span<const Rule> image_rules() {
  using enum kernels::Pooling;
  static constexpr Rule kRules[] = {{"avg_pool", lower_pool<kAverageWithPad>},
                                    {"l2_pool", lower_pool<kL2>},
                                    {"max_pool", lower_pool<kMax>},
                                    {"resize", lower_resize},
                                    {"resize_bilinear", lower_resize},
                                    {"resize_nearest_neighbor", lower_resize},
                                    {"upsample_bilinear", lower_resize},
                                    {"upsample_nearest_neighbor", lower_resize}};
  return kRules;
}

}  // namespace milrun::backends
