// Pooling over one to three axes.
#include "ops/pool.h"

#include "ops/channels_last.h"
#include "ops/moves.h"
#include "ops/window_pads.h"

namespace milrun::ops {

using kernels::PoolAxis;
using kernels::Pooling;

std::array<PoolAxis, 3> pool_axes(const Call& call) {
  const Shape x = in_mil_order(call, shape_of_rank(call, "x", 3, 5));
  const int64_t count = x.rank() - 2;
  const PadType pad_type = pad_type_of(call);
  const auto windows = ints_of(call, "kernel_sizes", count);
  const auto strides = ints_of(call, "strides", count);
  const auto pads = pad_type == PadType::kCustom ? ints_of(call, "pad", 2 * count) : std::span<const int32_t>();
  const bool rounds_up = call.flag("ceil_mode");
  std::array<PoolAxis, 3> axes;
  for (int64_t i = 0; i < count; ++i) {
    PoolAxis& axis = axes.at(3 - count + i);
    axis = {x[2 + i],
            0,
            windows[i],
            strides.empty() ? 1 : strides[i],
            pads.empty() ? 0 : pads[2 * i],
            pads.empty() ? 0 : pads[2 * i + 1]};
    if (axis.window < 1 || axis.stride < 1 || axis.before < 0 || axis.after < 0) {
      fail("axis {} has window {}, stride {} and padding [{}, {}]; expected positive sizes and no negative padding",
           2 + i, axis.window, axis.stride, axis.before, axis.after);
    }
    if (is_same(pad_type)) {
      axis.output = ceil_div(axis.input, axis.stride);
      const Pads same = same_pads(pad_type, axis.input, axis.output, axis.window, axis.stride);
      axis.before = same.before;
      axis.after = same.after;
      continue;
    }
    const int64_t padded = checked_add(axis.input, axis.before + axis.after);
    const int64_t room = checked_add(padded - axis.window, rounds_up ? axis.stride - 1 : 0);
    if (room < 0) fail("a window of {} does not fit axis {}, of size {} with its padding", axis.window, 2 + i, padded);
    axis.output = room / axis.stride + 1;
    if (rounds_up && padded > axis.input && (axis.output - 1) * axis.stride >= axis.input + axis.before) --axis.output;
  }
  return axes;
}

namespace {

// (x, kernel_sizes, pad_type, strides = 1, pad = 0, ceil_mode = false), and for avg_pool
// exclude_padding_from_average = false
constexpr Param kPoolParams[] = {{"x", kFloat | kData},
                                 {"kernel_sizes", kInt},
                                 {"pad_type", kString},
                                 {"strides", kInt | kOptional},
                                 {"pad", kInt | kOptional},
                                 {"ceil_mode", kBool, false},
                                 {"exclude_padding_from_average", kBool, false}};

template <Pooling kPooling>
struct Pool {
  static constexpr std::span<const Param> params{
      kPoolParams, std::size(kPoolParams) - (kPooling == Pooling::kAverageWithPad ? 0 : 1)};

  static Types infer(const Call& call) {
    const auto axes = pool_axes(call);
    TensorType type{call.type("x").dtype, in_mil_order(call, call.shape("x"))};
    for (int axis = 2; axis < type.shape.rank(); ++axis)
      type.shape[axis] = axes.at(3 + axis - type.shape.rank()).output;
    return {{type.dtype, in_own_order(call, type.shape)}};
  }

  static void run(const Call& call, Outputs out) {
    const Pooling pooling = call.flag("exclude_padding_from_average") ? Pooling::kAverage : kPooling;
    if (has_channels_last(call)) {
      return kernels::pool_nhwc(call.context(), pooling, pool_axes(call), out[0].shape[0], out[0].shape.back(),
                                call.tensor("x").floats(), out[0].floats());
    }
    kernels::pool(call.context(), pooling, pool_axes(call), out[0].shape.count(0, 2), call.tensor("x").floats(),
                  out[0].floats());
  }
};

double pool_flops(const Call& call, Operands results) {
  auto flops = static_cast<double>(results[0].count());
  for (const PoolAxis& axis : pool_axes(call)) flops *= static_cast<double>(axis.window);
  return flops;
}

struct MaxPool : Pool<Pooling::kMax> {
  static constexpr std::string_view name = "max_pool";
  static constexpr Properties properties = {.traits = kReduction | kCostly | kRational,
                                            .flops = pool_flops,
                                            .regions = needs_everything,
                                            .bound = keeps_finite};
};

struct L2Pool : Pool<Pooling::kL2> {
  static constexpr std::string_view name = "l2_pool";
  static constexpr Properties properties = {
      .traits = kReduction | kCostly, .flops = pool_flops, .regions = needs_everything, .bound = keeps_finite};
};

// Example: avg_pool(x=f[1,4,6,7], kernel_sizes=[3,3], pad_type="same_lower", exclude_padding_from_average=true)
struct AvgPool : Pool<Pooling::kAverageWithPad> {
  static constexpr std::string_view name = "avg_pool";
  static constexpr Properties properties = {
      .traits = kReduction | kCostly, .flops = pool_flops, .regions = needs_everything, .bound = keeps_finite};
};

}  // namespace

Family pool_ops() {
  static constexpr OpDef kDefs[] = {define<MaxPool>(), channels_last_twin<MaxPool>("nhwc_max_pool"),
                                    define<L2Pool>(),  channels_last_twin<L2Pool>("nhwc_l2_pool"),
                                    define<AvgPool>(), channels_last_twin<AvgPool>("nhwc_avg_pool")};
  return kDefs;
}

}  // namespace milrun::ops
