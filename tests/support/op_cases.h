// Tables of calls to one op.
#pragma once

#include <string>
#include <vector>

#include "support/op_runner.h"

namespace milrun::test {

struct OpCase {
  std::vector<Given> operands;
  std::vector<int64_t> shape;
  std::vector<double> values;
  int opset = 18;
};

struct RefusedCase {
  std::vector<Given> operands;
  std::string message;  ///< A part of it.
  int opset = 18;
};

std::vector<Given> with(std::vector<Given> operands, const std::vector<Given>& more);

/// Checks the first result of each call.
void expect_cases(const std::string& kind, const std::vector<OpCase>& cases);
void expect_refusals(const std::string& kind, const std::vector<RefusedCase>& cases);

}  // namespace milrun::test
