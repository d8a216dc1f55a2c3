#include "support/op_runner.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <numeric>

#include "kernels/decode.h"
#include "milrun/tensor.h"
#include "ops/evaluate.h"

namespace milrun::test {

ConstantPtr floats(const Shape& shape, const std::vector<float>& values) { return make_floats(shape, values); }

ConstantPtr ints(const Shape& shape, const std::vector<int32_t>& values) { return make_ints(shape, values); }

ConstantPtr ints(const std::vector<int32_t>& values) { return make_ints({std::ssize(values)}, values); }

ConstantPtr bools(const Shape& shape, const std::vector<int32_t>& values) {
  return typed(DType::kBool, shape, {values.begin(), values.end()});
}

ConstantPtr ramp(const Shape& shape) {
  std::vector<float> values(shape.count());
  std::iota(values.begin(), values.end(), 0.0F);
  return floats(shape, values);
}

ConstantPtr typed(DType dtype, const Shape& shape, const std::vector<double>& values) {
  const int bits = bits_of(dtype);
  std::vector<std::byte> bytes(stored_bytes(dtype, std::ssize(values)));
  if (bits >= 8) {
    const Tensor converted = Tensor::borrow(DType::kFp64, {std::ssize(values)}, values.data()).to(dtype);
    std::copy_n(static_cast<const std::byte*>(converted.data()), bytes.size(), bytes.data());
  } else {
    for (size_t bit = 0; bit < values.size() * bits; ++bit) {
      const int value = (static_cast<int>(values[bit / bits]) >> (bit % bits)) & 1;
      bytes[bit / 8] |= static_cast<std::byte>(value << (bit % 8));
    }
  }
  return make_constant({dtype, shape}, std::move(bytes));
}

std::vector<Result> run_op_all(const std::string& kind, const std::vector<Given>& operands, int opset) {
  ir::Function function;
  function.opset = opset;
  ir::Op op{kind};
  for (const Given& given : operands) {
    op.args.push_back({given.name});
    for (const ConstantPtr& value : given.values) op.args.back().values.push_back(function.add_constant(value));
  }
  std::vector<Result> results;
  for (const ops::Evaluated& output : ops::evaluate(op, function)) {
    std::vector<double> values(output.constant->shape.count());
    const void* words = kernels::words_of(*output.constant);
    if (is_float(output.dtype)) {
      std::copy_n(static_cast<const float*>(words), values.size(), values.begin());
    } else {
      std::copy_n(static_cast<const int32_t*>(words), values.size(), values.begin());
    }
    results.push_back({output.dtype, output.constant->shape.to_vector(), std::move(values)});
  }
  return results;
}

Result run_op(const std::string& kind, const std::vector<Given>& operands, int opset) {
  return run_op_all(kind, operands, opset).at(0);
}

void expect_result(const Result& got, const std::vector<int64_t>& shape, const std::vector<double>& values,
                   double tolerance) {
  EXPECT_EQ(got.shape, shape);
  ASSERT_EQ(got.values.size(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::isnan(values[i])) {
      EXPECT_TRUE(std::isnan(got.values[i])) << "element " << i << " is " << got.values[i];
    } else if (got.values[i] != values[i]) {
      const double allowed = std::isinf(values[i]) ? 0 : tolerance * std::max(1.0, std::abs(values[i]));
      EXPECT_NEAR(got.values[i], values[i], allowed) << "element " << i;
    }
  }
}

}  // namespace milrun::test
