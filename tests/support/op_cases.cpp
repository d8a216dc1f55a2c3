#include "support/op_cases.h"

#include "support/errors.h"

namespace milrun::test {

std::vector<Given> with(std::vector<Given> operands, const std::vector<Given>& more) {
  operands.insert(operands.end(), more.begin(), more.end());
  return operands;
}

void expect_cases(const std::string& kind, const std::vector<OpCase>& cases) {
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(kind + ", case " + std::to_string(i));
    expect_result(run_op(kind, cases[i].operands, cases[i].opset), cases[i].shape, cases[i].values);
  }
}

void expect_refusals(const std::string& kind, const std::vector<RefusedCase>& cases) {
  for (const RefusedCase& refused : cases) {
    EXPECT_ERROR(run_op(kind, refused.operands, refused.opset), refused.message) << kind;
  }
}

}  // namespace milrun::test
