// Linear layers and convolutions with a fused epilogue, and the convolutions whose channels are last.
#include "ops/conv.h"
#include "ops/epilogue.h"
#include "ops/matmul.h"

namespace milrun::ops {
namespace {

struct FusedLinear {
  static constexpr std::string_view name = "fused_linear";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"x", kFloat | kStrided},
                                     {"weight", kFloat | kStored | kWeight},
                                     {"bias", kFloat | kData | kOptional | kBias},
                                     kStages,
                                     kStageOperands,
                                     kGrid};
  static constexpr Properties properties = kLinearProperties;

  static Types infer(const Call& call) { return {with_epilogue(call, linear_result(call))}; }

  static kernels::Matmul matmul_of(const Call& call) {
    const Operand& x = call.tensor("x");
    const Operand& weight = call.tensor("weight");
    const int64_t k = weight.shape[1];
    return {.m = x.shape.count(0, x.rank() - 1),
            .n = weight.shape[0],
            .k = k,
            .a = kernels::Matrix::row_major(nullptr, k),
            .b = matrix_of(weight, 0, k, 1),
            .out_stride = weight.shape[0],
            .column_bias = floats_or_null(call, "bias"),
            .grid = grid_of_x(call),
            .method = call.method<kernels::MatmulMethod>()};
  }

  static Method choose_method(const Call& call) {
    return kernels::choose_method(call.context().arithmetic, matmul_of(call));
  }

  static void run(const Call& call, Outputs out) {
    kernels::Matmul problem = matmul_of(call);
    Buffer spare;
    problem.a = rows_of(call, call.tensor("x"), spare);
    Shape shape = call.shape("x");
    shape.back() = problem.n;
    run_with_epilogue(call, shape, shape.rank() - 1, out[0], [&](float* sums, const kernels::TileCallback* epilogue) {
      problem.out = sums;
      problem.epilogue = epilogue;
      problem.clamp = only_clamp(call, epilogue);
      kernels::matmul(call.context(), problem);
    });
  }
};

struct FusedConv {
  static constexpr std::string_view name = "fused_conv";
  static constexpr int since = kInternalOp;
  static constexpr auto params = conv_params_and(kData, kStages, kStageOperands);
  static constexpr Properties properties = kConvProperties;

  static Types infer(const Call& call) {
    return {with_epilogue(call, convolution_result(call, convolution_of(call, false)))};
  }

  static Method choose_method(const Call& call) {
    return kernels::choose_method(call.context().arithmetic, convolution_of(call, false));
  }

  static void run(const Call& call, Outputs out) {
    kernels::Convolution conv = convolution_of(call, false);
    run_with_epilogue(call, convolution_result(call, conv).shape, 2, out[0],
                      [&](float* sums, const kernels::TileCallback* epilogue) {
                        conv.out = sums;
                        conv.epilogue = epilogue;
                        kernels::convolve(call.context(), conv);
                      });
  }
};

template <bool kTransposed>
struct NhwcConv {
  static constexpr std::string_view name = kTransposed ? "nhwc_conv_transpose" : "nhwc_conv";
  static constexpr int since = kInternalOp;
  static constexpr auto params = conv_params_and(kStrided, kStages, kStageOperands, kTransposed ? kOutputShape : kGrid);
  static constexpr Properties properties = with_channels_last(kTransposed ? kConvTransposeProperties : kConvProperties);

  static Types infer(const Call& call) {
    return {with_epilogue(call, convolution_result(call, convolution_of(call, kTransposed)))};
  }

  static Method choose_method(const Call& call) {
    const auto choose = kTransposed ? kernels::choose_nhwc_transposed_method : kernels::choose_nhwc_method;
    return choose(call.context().arithmetic, convolution_of(call, kTransposed));
  }

  static void run(const Call& call, Outputs out) {
    kernels::Convolution conv = convolution_of(call, kTransposed);
    Buffer spare;
    const kernels::Matrix positions = rows_of(call, call.tensor("x"), spare);
    conv.x = positions.data;
    conv.x_stride = positions.row_stride;
    const Shape shape = convolution_result(call, conv).shape;
    run_with_epilogue(call, shape, shape.rank() - 1, out[0], [&](float* sums, const kernels::TileCallback* epilogue) {
      conv.out = sums;
      conv.epilogue = epilogue;
      conv.clamp = only_clamp(call, epilogue);
      (kTransposed ? kernels::convolve_nhwc_transposed : kernels::convolve_nhwc)(call.context(), conv);
    });
  }
};

}  // namespace

Family fused_layer_ops() { return family<FusedLinear, FusedConv, NhwcConv<false>, NhwcConv<true>>(); }

}  // namespace milrun::ops
