// What only C++ can do with bound inputs. tests/python has the rest.
#include <gmock/gmock.h>

#include "support/programs.h"

namespace milrun {
namespace {

using testing::ElementsAre;

const char* const kSum = R"((f32[2] x, f32[2] offset) {
  f32[2] y = mul(x = offset, y = offset);
  f32[2] z = add(x = x, y = offset);
} -> (y, z))";

TEST(BoundInputs, BorrowedMemoryIsCopied) {
  std::vector<float> offset{2, 3};
  const Model model =
      test::Program(kSum).open().with_bound_inputs({{"offset", Tensor::borrow(DType::kFp32, {2}, offset.data())}});
  offset = {0, 0};
  const TensorMap outputs = model.predict({{"x", Tensor({2}, std::vector<float>{1, 1})}});
  EXPECT_THAT(outputs.at("y").to_floats(), ElementsAre(4, 9));
  EXPECT_THAT(outputs.at("z").to_floats(), ElementsAre(3, 4));
}

TEST(BoundInputs, RandomInputsLeaveThemOut) {
  const Model model = test::Program(kSum).open().with_bound_inputs({{"offset", Tensor({2}, std::vector<float>{2, 3})}});
  EXPECT_THAT(model.function().inputs, ElementsAre(testing::Field(&Feature::name, "x")));
  EXPECT_THAT(model.predict(model.with_random_inputs({})).at("y").to_floats(), ElementsAre(4, 9));
}

}  // namespace
}  // namespace milrun
