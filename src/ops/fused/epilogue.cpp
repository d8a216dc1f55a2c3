// linear and conv with a fused epilogue: activation(y * factor + addend) * gate.
#include "ops/matmul.h"

#include <array>

#include "core/buffer.h"
#include "kernels/copy.h"
#include "kernels/epilogue.h"
#include "ops/conv.h"

namespace milrun::ops {
namespace {

constexpr Param kOutputFactor{"factor", kFloat, 1};
constexpr Param kAddend{"addend", kFloat | kData | kOptional};
constexpr Param kActivation{"activation", kInt, 0};
constexpr Param kGate{"gate", kFloat | kData | kOptional};

/// With flexible shapes, the addend or the gate can turn out to have another shape than the layer gives.
TensorType with_epilogue(const Call& call, TensorType result) {
  for (const Operand* other : {call.optional("addend"), call.optional("gate")}) {
    if (other != nullptr) result.shape = broadcast(result.shape, other->shape);
  }
  return result;
}

/// `multiply` fills a tensor of shape `shape`, as rows of `stride`, and calls its second argument if that is not null.
void run_with_epilogue(const Call& call, const Shape& shape, int64_t stride, const TensorRef& out,
                       FunctionRef<void(float*, const kernels::TileCallback*)> multiply) {
  std::array<Buffer, 3> spares;
  const auto spread = [&](const TensorRef* tensor, Buffer& spare) -> const float* {
    if (tensor == nullptr || tensor->shape == out.shape) return tensor != nullptr ? tensor->floats() : nullptr;
    kernels::copy(call.context(), tensor->broadcast_to(out.shape),
                  TensorRef::dense(out.dtype, out.shape, spare.reserve_for<float>(out.count())));
    return spare.as<float>();
  };
  const kernels::Epilogue epilogue{
      static_cast<float>(call.number("factor")), static_cast<kernels::Activation>(call.integer("activation")),
      spread(call.optional("addend"), spares[0]), spread(call.optional("gate"), spares[1])};
  const auto apply = [&](const kernels::Tile& tile) {
    kernels::apply_epilogue(call.context().arithmetic, epilogue, tile, out.floats(), stride);
  };
  if (shape == out.shape) {
    const kernels::TileCallback callback(apply);
    multiply(out.floats(), &callback);
    return;
  }
  multiply(spares[2].reserve_for<float>(shape.count()), nullptr);
  kernels::copy(call.context(), TensorRef::dense(out.dtype, shape, spares[2].data()).broadcast_to(out.shape), out);
  apply({0, 1, 0, out.count()});
}

struct FusedLinear {
  static constexpr std::string_view name = "fused_linear";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"x", kFloat | kData},
                                     {"weight", kFloat | kStored | kWeight},
                                     {"bias", kFloat | kData | kOptional | kBias},
                                     kOutputFactor,
                                     kAddend,
                                     kActivation,
                                     kGate};
  static constexpr Properties properties = kLinearProperties;

  static Types infer(const Call& call) { return {with_epilogue(call, linear_result(call))}; }

  static kernels::Matmul matmul_of(const Call& call) {
    const Operand& x = call.tensor("x");
    const Operand& weight = call.tensor("weight");
    const int64_t k = weight.shape[1];
    return {.m = x.shape.count(0, x.rank() - 1),
            .n = weight.shape[0],
            .k = k,
            .a = kernels::Matrix::row_major(x.floats(), k),
            .b = matrix_of(weight, 0, k, 1),
            .out_stride = weight.shape[0],
            .column_bias = floats_or_null(call, "bias"),
            .method = call.method<kernels::MatmulMethod>()};
  }

  static Method choose_method(const Call& call) {
    return kernels::choose_method(call.context().arithmetic, matmul_of(call));
  }

  static void run(const Call& call, Outputs out) {
    kernels::Matmul problem = matmul_of(call);
    Shape shape = call.shape("x");
    shape.back() = problem.n;
    run_with_epilogue(call, shape, problem.n, out[0], [&](float* sums, const kernels::TileCallback* epilogue) {
      problem.out = sums;
      problem.epilogue = epilogue;
      kernels::matmul(call.context(), problem);
    });
  }
};

struct FusedConv {
  static constexpr std::string_view name = "fused_conv";
  static constexpr int since = kInternalOp;
  static constexpr auto params = conv_params_and(kOutputFactor, kAddend, kActivation, kGate);
  static constexpr Properties properties = kConvProperties;

  static Types infer(const Call& call) {
    return {with_epilogue(call, convolution_result(call, convolution_of(call, false)))};
  }

  static Method choose_method(const Call& call) {
    return kernels::choose_method(call.context().arithmetic, convolution_of(call, false));
  }

  static void run(const Call& call, Outputs out) {
    kernels::Convolution conv = convolution_of(call, false);
    run_with_epilogue(call, convolution_result(call, conv).shape, conv.output_size(), out[0],
                      [&](float* sums, const kernels::TileCallback* epilogue) {
                        conv.out = sums;
                        conv.epilogue = epilogue;
                        kernels::convolve(call.context(), conv);
                      });
  }
};

}  // namespace

Family epilogue_ops() { return family<FusedLinear, FusedConv>(); }

}  // namespace milrun::ops
