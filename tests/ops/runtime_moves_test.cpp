// Lists and chains of views, which show their behaviour only inside a running program.
#include <algorithm>

#include "ops/evaluate.h"
#include "ops/registry.h"
#include "support/errors.h"
#include "support/programs.h"
#include "support/property.h"

namespace milrun::test {
namespace {

using testing::ElementsAre;

TEST(Lists, GrowAndKeepTheirEarlierValues) {
  const Model model = Program(R"((f32[2] x, i32[1] at) {
    list<f32[2], 2> blank = make_list(elem_shape = 2, init_length = 2);
    list<f32[2], 2> written = list_write(ls = blank, index = 3, value = x);
    list<f32[2], 2> same = identity(x = written);
    list<f32[2], 2> both = list_scatter(ls = same, indices = [3, 0], value = f32[2, 2]([[5, 6], [7, 8]]));
    f32[2] before = list_read(ls = written, index = at);
    f32[3, 2] after = list_gather(ls = both, indices = [0, 2, 3]);
    int32 length = list_length(ls = both);
  } -> (before, after, length))")
                          .open();
  const auto predict = [&](int32_t at) {
    return model.predict({{"x", Tensor({2}, std::vector<float>{1, 2})}, {"at", Tensor({1}, std::vector{at})}});
  };
  EXPECT_THAT(predict(0).at("before").to_floats(), ElementsAre(0, 0));
  EXPECT_ERROR(predict(4), "index 4 is out of range for a list of length 4");
  const TensorMap results = predict(3);
  EXPECT_THAT(results.at("before").to_floats(), ElementsAre(1, 2));
  EXPECT_THAT(results.at("after").to_floats(), ElementsAre(7, 8, 0, 0, 5, 6));
  EXPECT_THAT(results.at("length").to_ints(), ElementsAre(4));
}

TEST(Lists, ANamedSizeComesFromWhatIsWritten) {
  const Model model = Program(R"((f32[3] x) {
    list<f32[?], 1> blank = make_list(elem_shape = "n");
    list<f32[?], 1> written = list_write(ls = blank, index = 1, value = x);
    f32[2, ?] all = list_gather(ls = written, indices = [0, 1]);
  } -> (all))")
                          .open();
  EXPECT_THAT(model.predict({{"x", Tensor({3}, std::vector<float>{1, 2, 3})}}).at("all").to_floats(),
              ElementsAre(0, 0, 0, 1, 2, 3));
}

TEST(Lists, AreNotTakenForTensors) {
  const Program program(R"((i32[1] at) {
    list<f32[2], 1> blank = make_list(elem_shape = 2);
    list<f32[2], 1> element = list_read(ls = blank, index = at);
  } -> (at))");
  EXPECT_ERROR(program.open(), "its result cannot be list<");
}

TEST(Views, MoveWithBoundsThatChangeBetweenCalls) {
  const Model model = Program(R"((i32[2, 4] x, i32[2] begin) {
    i32[2, 2] part = slice_by_size(x = x, begin = begin, size = [2, 2]);
    i32[2, 1, 2] column = expand_dims(x = part, axes = [1]);
    i32[2, 2, 2] twice = tile(x = column, reps = [1, 2, 1]);
    i32[4, 2] rows = reshape(x = twice, shape = [4, 2]);
  } -> (rows))")
                          .open();
  const Tensor x({2, 4}, std::vector<int32_t>{0, 1, 2, 3, 4, 5, 6, 7});
  const auto predict = [&](int32_t begin) {
    return model.predict({{"x", x}, {"begin", Tensor({2}, std::vector{0, begin})}}).at("rows").to_ints();
  };
  EXPECT_THAT(predict(0), ElementsAre(0, 1, 0, 1, 4, 5, 4, 5));
  EXPECT_THAT(predict(2), ElementsAre(2, 3, 2, 3, 6, 7, 6, 7));
  EXPECT_ERROR(predict(3), "out of range for axis 1");
}

/// Deals the factors out to at most five axes.
Shape any_shape(const std::vector<int32_t>& factors) {
  Shape shape = Shape::filled(static_cast<int>(Trial::between(1, 5)), 1);
  int64_t axis = 0;
  for (const int32_t factor : factors)
    shape[axis = Trial::between(axis, std::min<int64_t>(axis + 1, shape.rank() - 1))] *= factor;
  return shape;
}

TEST(Views, AReshapeOfAnyStridesKeepsTheOrder) {
  check_property([](Trial& trial) {
    const std::vector<int32_t> factors = trial.integers(5, 1, 3);
    TensorRef x = TensorRef::dense(DType::kInt32, any_shape(factors), nullptr);
    int64_t size = x.shape.back();
    for (int axis = x.rank() - 2; axis >= 0; size *= x.shape[axis--]) {
      size += Trial::one_of({0, 0, 1});
      x.strides[axis] = size * Trial::one_of({1, 1, 1, 0});
    }
    std::vector<int32_t> elements = trial.integers(size, 0, 1 << 30);
    x.data = elements.data();
    const Shape target = any_shape(factors);

    ir::Function function;
    ir::Op op{"reshape"};
    op.set_arg("x", function.add_value("x", {x}));
    op.set_arg("shape",
               function.add_constant(make_ints({target.rank()}, std::vector<int32_t>(target.begin(), target.end()))));
    const std::vector<ops::Operand> table{{x}, ops::operand_of(function.values[1])};
    const ConstantPtr result = ops::evaluate(ops::bind(op, function), table, {{x.dtype, target}}).at(0);
    const auto* got = reinterpret_cast<const int32_t*>(result->as<Dense>()->bytes.data());
    for (int64_t i = 0; i < x.count(); ++i) {
      require(got[i] == elements.at(offset_of(unflatten(i, x.shape), x.strides)), "the elements are equal");
    }
  });
}

}  // namespace
}  // namespace milrun::test
