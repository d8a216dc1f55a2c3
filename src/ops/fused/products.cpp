// linear and conv, followed by activation(y * factor + addend) * gate.
#include "ops/products.h"

#include <array>

#include "core/buffer.h"
#include "kernels/copy.h"
#include "kernels/epilogue.h"
#include "ops/conv.h"

namespace milrun::ops {
namespace {

constexpr Param kFactor{"factor", kFloat | kOptional};
constexpr Param kAddend{"addend", kFloat | kOptional};
constexpr Param kActivation{"activation", kInt | kOptional};
constexpr Param kGate{"gate", kFloat | kOptional};

/// With flexible shapes, the addend or the gate can turn out to have another shape than the product.
TensorType with_epilogue(const Call& call, TensorType product) {
  for (const Operand* other : {call.optional("addend"), call.optional("gate")}) {
    if (other != nullptr) product.shape = broadcast(product.shape, other->shape);
  }
  return product;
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
      static_cast<float>(call.number("factor", 1)), static_cast<kernels::Activation>(call.integer("activation", 0)),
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
  static constexpr Param params[] = {
      {"x", kFloat}, {"weight", kFloat | kStored}, {"bias", kFloat | kOptional}, kFactor, kAddend, kActivation, kGate};

  static Types infer(const Call& call) { return {with_epilogue(call, linear_result(call))}; }

  static void run(const Call& call, Outputs out) {
    const Operand& x = call.tensor("x");
    const Operand& weight = call.tensor("weight");
    const int64_t n = weight.shape[0];
    const int64_t k = weight.shape[1];
    Shape shape = x.shape;
    shape.back() = n;
    run_with_epilogue(call, shape, n, out[0], [&](float* product, const kernels::TileCallback* epilogue) {
      kernels::matmul(call.context(), {.m = shape.count(0, shape.rank() - 1),
                                       .n = n,
                                       .k = k,
                                       .a = kernels::Matrix::row_major(x.floats(), k),
                                       .b = matrix_of(weight, 0, k, 1),
                                       .out = product,
                                       .out_stride = n,
                                       .column_bias = bias_of(call),
                                       .epilogue = epilogue});
    });
  }
};

struct FusedConv {
  static constexpr std::string_view name = "fused_conv";
  static constexpr int since = kInternalOp;
  static constexpr auto params = conv_params_and(kFactor, kAddend, kActivation, kGate);

  static Types infer(const Call& call) {
    return {with_epilogue(call, convolution_result(call, convolution_of(call, false)))};
  }

  static void run(const Call& call, Outputs out) {
    kernels::Convolution conv = convolution_of(call, false);
    run_with_epilogue(call, convolution_result(call, conv).shape, conv.output_size(), out[0],
                      [&](float* product, const kernels::TileCallback* epilogue) {
                        conv.out = product;
                        conv.epilogue = epilogue;
                        kernels::convolve(call.context(), conv);
                      });
  }
};

}  // namespace

Family fused_product_ops() { return family<FusedLinear, FusedConv>(); }

}  // namespace milrun::ops
