// A convolution that hands its result, a band at a time, to a depthwise convolution or a max pool.
#include "kernels/nhwc/bands.h"
#include "ops/conv.h"
#include "ops/epilogue.h"

namespace milrun::ops {
namespace {

// stages(tail(head_stages(nhwc_conv(x, ...)))). The tail is a max pool if it has no weight. The pass makes this op only
// of fixed shapes, which the verifier has checked.
struct BandedConv {
  static constexpr std::string_view name = "banded_conv";
  static constexpr int since = kInternalOp;
  static constexpr auto params =
      conv_params_and(kStrided, kStages, kGrid, Param{"tail_weight", kFloat | kStored | kOptional | kWeight},
                      Param{"tail_bias", kFloat | kData | kOptional | kBias}, Param{"head_stages", kInt | kOptional},
                      // For the height and then the width: the outputs, the taps, the stride and the pad before.
                      Param{"tail_axes", kInt}, Param{"bands", kInt});

  static kernels::Convolution tail_of(const Call& call, const kernels::Convolution& head) {
    kernels::Convolution tail{.batch = head.batch, .groups = head.outputs, .x_stride = head.outputs};
    for (size_t i = 1; i < tail.axes.size(); ++i) {
      const std::span<const int32_t> axis = call.ints("tail_axes").subspan(4 * (i - 1));
      tail.axes.at(i) = {
          .input = head.axes.at(i).output, .output = axis[0], .taps = axis[1], .stride = axis[2], .pad = axis[3]};
    }
    if (call.has("tail_weight")) tail.weight = matrix_of(call.tensor("tail_weight"), 0, 0, 1);
    tail.bias = floats_or_null(call, "tail_bias");
    return tail;
  }

  static double flops(const Call& call, Operands results) {
    const kernels::Convolution head = convolution_of(call, false);
    const auto windows = static_cast<double>(results[0].count() * tail_of(call, head).taps());
    return 2 * static_cast<double>(head.batch * head.output_size()) *
               static_cast<double>(call.tensor("weight").count()) +
           (call.has("tail_weight") ? 2 : 1) * windows;
  }

  static constexpr Properties properties = {.traits = kMatmul | kConvolution | kCostly | kChannelsLast,
                                            .flops = flops,
                                            .regions = needs_everything,
                                            .bound = keeps_finite};

  static Types infer(const Call& call) {
    return {convolution_result(call, tail_of(call, convolution_of(call, false)))};
  }

  static Method choose_method(const Call& call) {
    return kernels::choose_nhwc_method(call.context().arithmetic, convolution_of(call, false));
  }

  static kernels::BandStages stages_in(const Call& call, ParamName param) {
    const std::span<const kernels::Stage> stages = stages_of(call, param);
    return {stages, as_clamp(call.context().arithmetic, stages)};
  }

  static void run(const Call& call, Outputs out) {
    kernels::BandedPair pair{.head = convolution_of(call, false),
                             .after_head = stages_in(call, "head_stages"),
                             .after_tail = stages_in(call, kStages.name),
                             .bands = call.integer("bands")};
    Buffer spare;
    const kernels::Matrix positions = rows_of(call, call.tensor("x"), spare);
    pair.head.x = positions.data;
    pair.head.x_stride = positions.row_stride;
    pair.tail = tail_of(call, pair.head);
    pair.tail.out = out[0].floats();
    kernels::convolve_in_bands(call.context(), pair);
  }
};

}  // namespace

Family banded_conv_ops() { return family<BandedConv>(); }

}  // namespace milrun::ops
