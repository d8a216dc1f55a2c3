// Runs one op on literal operands, as constant folding does.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/constant.h"

namespace milrun::test {

ConstantPtr floats(const Shape& shape, const std::vector<float>& values);
ConstantPtr ints(const Shape& shape, const std::vector<int32_t>& values);
/// A vector of integers.
ConstantPtr ints(const std::vector<int32_t>& values);
ConstantPtr bools(const Shape& shape, const std::vector<int32_t>& values);
/// 0, 1, 2 and so on, as fp32.
ConstantPtr ramp(const Shape& shape);
/// Any numeric type, the sub-byte ones too.
ConstantPtr typed(DType dtype, const Shape& shape, const std::vector<double>& values);

/// A named operand. Scalars and strings convert: {"axis", -1}, {"epsilon", 0.1}, {"mode", "reflect"}.
struct Given {
  Given(std::string name, ConstantPtr value) : name(std::move(name)), values{std::move(value)} {}
  Given(std::string name, std::vector<ConstantPtr> values) : name(std::move(name)), values(std::move(values)) {}
  Given(std::string name, int value) : Given(std::move(name), make_int(value)) {}
  Given(std::string name, bool value) : Given(std::move(name), make_bool(value)) {}
  Given(std::string name, double value) : Given(std::move(name), make_float(static_cast<float>(value))) {}
  Given(std::string name, const char* value) : Given(std::move(name), make_string(value)) {}

  std::string name;
  std::vector<ConstantPtr> values;
};

struct Result {
  DType dtype;
  std::vector<int64_t> shape;
  std::vector<double> values;  ///< Integers and booleans too.
};

std::vector<Result> run_op_all(const std::string& kind, const std::vector<Given>& operands, int opset = 18);
/// The first result.
Result run_op(const std::string& kind, const std::vector<Given>& operands, int opset = 18);

/// Adds a test failure unless the shape is equal and each value is within `tolerance` (relative above 1).
void expect_result(const Result& got, const std::vector<int64_t>& shape, const std::vector<double>& values,
                   double tolerance = 1e-5);

}  // namespace milrun::test
