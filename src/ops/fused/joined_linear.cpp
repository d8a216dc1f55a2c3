// A pointwise convolution that makes its own input, a few rows at a time, so that the input never goes through memory.
// Taking in the concatenations saves YOLOv8n 5% of its time, and the squeeze-and-excite scales EfficientNet-B0 6%.
#include <array>

#include "kernels/copy.h"
#include "ops/epilogue.h"
#include "ops/matmul.h"

namespace milrun::ops {
namespace {

/// The rows of some tensors side by side, after some stages whose operands have one value for each column.
class JoinedRows final : public kernels::RowSource {
 public:
  explicit JoinedRows(const Call& call)
      : arithmetic_(call.context().arithmetic),
        stages_(stages_of(call, "input_stages")),
        operands_(call.tensors("input_operands")) {
    const Operands parts = call.tensors("parts");
    spares_.resize(parts.size());
    for (size_t i = 0; i < parts.size(); ++i)
      parts_.push_back({rows_of(call, parts[i], spares_[i]), parts[i].shape.back()});
  }

  void read(kernels::Range rows, kernels::Range columns, float* out, int64_t stride) const override {
    int64_t start = 0;
    for (const auto& [matrix, width] : parts_) {
      const int64_t first = std::max(start, columns.first);
      const int64_t count = std::min(start + width, columns.end()) - first;
      if (count > 0) {
        kernels::copy_rows(matrix.data + rows.first * matrix.row_stride + (first - start), matrix.row_stride,
                           rows.count, count, out + (first - columns.first), stride);
      }
      start += width;
    }
    if (stages_.empty()) return;
    std::array<kernels::StageOperand, kernels::kMaxStages> operands;
    for (size_t i = 0; i < operands_.size(); ++i) operands.at(i) = {operands_[i].floats() + columns.first};
    kernels::apply_epilogue(arithmetic_, {stages_, {operands.data(), operands_.size()}},
                            {0, rows.count, 0, columns.count}, out, stride);
  }

 private:
  struct Part {
    kernels::Matrix matrix;
    int64_t width;
  };

  kernels::Arithmetic arithmetic_;
  std::span<const kernels::Stage> stages_;
  Operands operands_;
  std::vector<Buffer> spares_;
  std::vector<Part> parts_;
};

// stages(linear(input_stages(concat(parts, axis = -1)), weight, bias)). The pass makes it only of fixed shapes, which
// the verifier has checked. The weight may have further axes of size 1.
struct JoinedLinear {
  static constexpr std::string_view name = "joined_linear";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {{"parts", kFloat | kStrided | kVariadic},
                                     {"weight", kFloat | kStored | kWeight},
                                     {"bias", kFloat | kData | kOptional | kBias},
                                     {"input_stages", kInt | kOptional},
                                     {"input_operands", kFloat | kData | kVariadic | kOptional},
                                     kStages,
                                     kStageOperands};
  static constexpr Properties properties = {
      .traits = kMatmul | kCostly, .flops = layer_flops, .regions = needs_everything, .bound = keeps_finite};

  static TensorType layer_result(const Call& call) {
    TensorType type = call.tensors("parts")[0];
    type.shape.back() = call.shape("weight")[0];
    return type;
  }

  static Types infer(const Call& call) { return {with_epilogue(call, layer_result(call))}; }

  static kernels::Matmul matmul_of(const Call& call, const kernels::RowSource& rows) {
    const Shape shape = layer_result(call).shape;
    const int64_t k = call.shape("weight")[1];
    return {.m = shape.count(0, shape.rank() - 1),
            .n = shape.back(),
            .k = k,
            .a = {.row_stride = k, .source = &rows},
            .b = matrix_of(call.tensor("weight"), 0, k, 1),
            .out_stride = shape.back(),
            .column_bias = floats_or_null(call, "bias"),
            .method = call.method<kernels::MatmulMethod>()};
  }

  static Method choose_method(const Call& call) {
    struct Unread final : kernels::RowSource {
      void read(kernels::Range /*rows*/, kernels::Range /*columns*/, float* /*out*/,
                int64_t /*stride*/) const override {}
    };
    return kernels::choose_method(call.context().arithmetic, matmul_of(call, Unread()));
  }

  static void run(const Call& call, Outputs out) {
    const JoinedRows rows(call);
    kernels::Matmul problem = matmul_of(call, rows);
    const Shape shape = layer_result(call).shape;
    run_with_epilogue(call, shape, shape.rank() - 1, out[0], [&](float* sums, const kernels::TileCallback* epilogue) {
      problem.out = sums;
      problem.epilogue = epilogue;
      problem.clamp = only_clamp(call, epilogue);
      kernels::matmul(call.context(), problem);
    });
  }
};

}  // namespace

Family joined_linear_ops() { return family<JoinedLinear>(); }

}  // namespace milrun::ops
