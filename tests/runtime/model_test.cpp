#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <thread>

#include "support/errors.h"
#include "support/programs.h"
#include "support/temp_dir.h"

namespace milrun {
namespace {

using test::Program;
using testing::ElementsAre;

Tensor floats(std::vector<int64_t> shape, const std::vector<float>& values) { return {std::move(shape), values}; }
Tensor one_int(int32_t value) { return {{1}, std::vector{value}}; }

/// Adds x to its state, and then looks up an index in it.
const char* const kCounter = R"((f16[4] x, i32[1] index, state f16[4] total) {
  f16[4] old = read_state(input = total);
  f16[4] sum = add(x = old, y = x);
  write_state(input = total, data = sum);
  f16[1] y = gather(x = sum, indices = index, axis = 0);
} -> (y))";

TensorMap counter_inputs(int32_t index) { return {{"x", floats({4}, {1, 2, 3, 4})}, {"index", one_int(index)}}; }

TEST(Model, RefusesInputsThatDoNotFit) {
  const Model model = Program(kCounter).open();
  State state = model.make_state();
  const auto predict = [&](const std::string& name, const Tensor& value) {
    TensorMap inputs = counter_inputs(0);
    inputs.set(name, value);
    model.predict(inputs, {&state});
  };
  EXPECT_ERROR(model.predict({}, {&state}),
               "model.mil: inputs 'x', 'index' are missing; give them, or use --random-inputs");
  EXPECT_ERROR(predict("z", one_int(0)), "there is no input 'z'; the inputs are 'x', 'index'");
  EXPECT_ERROR(predict("total", one_int(0)), "'total' is a state");
  EXPECT_ERROR(predict("x", floats({1, 4}, {1, 2, 3, 4})), "input 'x' has shape [1, 4]; the model takes [4]");
  EXPECT_ERROR(predict("index", floats({1}, {0.5})), "input 'index'");
  EXPECT_ERROR(model.predict(counter_inputs(0)), "the model has state");
  EXPECT_ERROR(model.with_function("other"), "there is no function 'other'; the functions are 'main'");
  EXPECT_ERROR(Program(kCounter).open({.threads = -1}), "-1 threads");
  EXPECT_ERROR(parse_precision("fp8"), "there is no precision 'fp8'");
}

TEST(Model, AFailedOrCancelledCallLeavesTheStateAsItWas) {
  const Model model = Program(kCounter).open();
  State state = model.make_state();
  model.predict(counter_inputs(0), {&state});
  EXPECT_ERROR(model.predict(counter_inputs(4), {&state}), "model.mil:5: gather 'y'");
  int steps = 0;
  EXPECT_ERROR(model.predict(counter_inputs(0), {&state, [&] { return ++steps == 4; }}), "cancelled");
  EXPECT_THAT(state.read("total").to_floats(), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(model.predict(counter_inputs(3), {&state}).at("y").to_floats(), ElementsAre(8));
}

TEST(State, IsCopiedWrittenAndChecked) {
  const Model model = Program(kCounter).open();
  State state = model.make_state();
  state.write("total", floats({4}, {10, 0, 0, 0}));
  State copy = state;
  state.reset();
  EXPECT_THAT(model.predict(counter_inputs(0), {&copy}).at("y").to_floats(), ElementsAre(11));
  EXPECT_THAT(model.predict(counter_inputs(0), {&state}).at("y").to_floats(), ElementsAre(1));
  EXPECT_ERROR(state.write("total", one_int(0)), "state 'total' has shape [1]; the model keeps [4]");
  EXPECT_ERROR(state.read("sum"), "the state has no tensor 'sum'; it has 'total'");
  EXPECT_ERROR(model.predict(counter_inputs(0), {&state, [&] { return state.read("total").size() == 0; }}),
               "in use by another call");
  State other = Program("(state f16[5] total) { f16[5] y = read_state(input = total); } -> (y)").open().make_state();
  EXPECT_ERROR(model.predict(counter_inputs(0), {&other}), "is the state from another model?");
}

const char* const kFlexible = R"((f32[?, 64] x) {
  f32[?, 256] wide = linear(x = x, weight = random f16[256, 64]);
  f32[?, 128] left, f32[?, 128] right = split(x = wide, axis = 1, num_splits = 2);
  f32[?, 128] gated = mul(x = left, y = right);
  b[?, 128] positive = greater(x = gated, y = 0.0);
  i32[?, 2] places = non_zero(x = positive);
  i32[2, ?] y = transpose(x = places, perm = [1, 0]);
} -> (y, right))";

TEST(Model, ACallDoesNotDependOnTheShapesOrThreadsOfOthers) {
  const Model shared = Program(kFlexible).open({.threads = 3});
  const std::vector<int64_t> lengths{5, 1, 90, 90, 0, 33, 5};
  std::vector<TensorMap> inputs;
  std::vector<TensorMap> expected;
  for (const int64_t rows : lengths) {
    inputs.push_back(shared.with_random_inputs({}, inputs.size(), {{"x", {rows, 64}}}));
    expected.push_back(Program(kFlexible).open({.threads = 1}).predict(inputs.back()));
  }
  const auto run_all = [&] {
    bool is_right = true;
    for (size_t call = 0; call < 5 * inputs.size(); ++call) {
      for (const auto& [name, got] : shared.predict(inputs[call % inputs.size()])) {
        const Tensor& wanted = expected[call % inputs.size()].at(name);
        is_right = is_right && got.shape() == wanted.shape() && got.to_floats() == wanted.to_floats();
      }
    }
    return is_right;
  };
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) caller = std::jthread([&] { EXPECT_TRUE(run_all()); });
  callers.clear();
  const pid_t child = fork();
  if (child == 0) _exit(run_all() ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0) << "a forked child gives the same results";
}

TEST(Model, RunsBranchesAndLoopsWhoseShapesChange) {
  const Model model = Program(R"((f32[1] x, i32[1] times) {
    i32[1] zero = mul(x = times, y = 0);
    i32[1] count, f32[?] grown = while_loop(loop_vars = (zero, x))
      (i32[1] i, f32[?] unused) { b[1] more = less(x = i, y = times); } -> (more)
      (i32[1] j, f32[?] list) {
        i32[1] next = add(x = j, y = 1);
        b[1] is_first = equal(x = j, y = 0);
        f32[?] longer = cond(pred = is_first)
          { f32[?] tenfold = mul(x = list, y = 10.0); } -> (tenfold)
          { f32[?] joined = concat(values = (list, x), axis = 0); } -> (joined);
      } -> (next, longer);
  } -> (grown))")
                          .open();
  const auto grown = [&](int32_t times) {
    return model.predict({{"x", floats({1}, {2})}, {"times", one_int(times)}}).at("grown").to_floats();
  };
  EXPECT_THAT(grown(3), ElementsAre(20, 2, 2));
  EXPECT_THAT(grown(0), ElementsAre(2));
  EXPECT_THAT(grown(1), ElementsAre(20));
}

TEST(Model, OnlyFp16ModeOverflowsInside) {
  const Program program(R"((f16[2] x) {
    f16[2] square = mul(x = x, y = x);
    f16[2] y = sqrt(x = square);
  } -> (y))");
  const auto result = [&](Precision precision) {
    return program.open({.precision = precision}).predict({{"x", floats({2}, {300, 3})}}).at("y");
  };
  EXPECT_EQ(result(Precision::kAuto).dtype(), DType::kFp16);
  EXPECT_THAT(result(Precision::kAuto).to_floats(), ElementsAre(300, 3));
  EXPECT_THAT(result(Precision::kFp16).to_floats(), ElementsAre(INFINITY, 3));
}

TEST(Model, ConstantsBeyondTheBudgetAreDecodedOnEachCall) {
  const Program program(R"((f16[1] x) {
    f16[17000000] sum = add(x = x, y = random f16[17000000]);
    f32[1] y = reduce_max(x = sum, axes = [0], keep_dims = true);
  } -> (y))");
  const Model model = program.open();
  const auto top = [&](float x) { return model.predict({{"x", floats({1}, {x})}}).at("y").to_floats()[0]; };
  EXPECT_GT(top(0), 0);
  EXPECT_NEAR(top(5) - top(0), 5, 1e-5);
}

TEST(Verifier, NamesThePlaceAndTheCause) {
  const auto open = [](const std::string& ops) { Program("(f32[2, 3] x, f32[?] z) {\n" + ops + "} -> (y)").open(); };
  EXPECT_ERROR(open("f32[2, 3] a = warp(x = x); f32[2, 3] y = bend(x = a);"),
               "lacks ops that function 'main' uses: 'bend', 'warp'");
  EXPECT_ERROR(
      open("f32[2, 4] y = relu(x = x);"),
      "model.mil:2: relu 'y': it gives tensor<fp32, [2, 3]>, and the program declares 'y' as tensor<fp32, [2, 4]>");
  EXPECT_ERROR(open("i32[?] y = relu(x = z);"), "relu 'y': it gives");
  EXPECT_ERROR(open("f32[2, 3] y = relu(x = x, alpha = 1.0);"), "there is no parameter 'alpha'");
  EXPECT_ERROR(open("f32[2, 3] y, f32[2, 3] w = relu(x = x);"), "it gives 1 results, and the program declares 2");
  EXPECT_ERROR(open("relu(x = z); f32[2, 3] y = relu(x = x);"), "it cannot have 0 results");
  EXPECT_ERROR(Program("(state f16[1] s) { state f16[1] t = cond(pred = true) { } -> (s) { } -> (s); f16[1] y = "
                       "read_state(input = t); } -> (y)")
                   .open(),
               "is a state; use it by its own name");
  EXPECT_ERROR(open("f32[2, 2] y = matmul(x = x, y = x);"), "differ in the dimension that is summed over");
  EXPECT_ERROR(open("f32[2, 3] y = cond(pred = true) { } -> (x);"), "it has 1 blocks; expected 2");
  EXPECT_ERROR(open("f32[2, 3] y = cond(pred = true) { } -> (x) { } -> (x, x);"), "a branch's results number 2");
  EXPECT_ERROR(Program("(f32[?] z) { f32[2] y = relu(x = z); } -> (y)").open().predict({{"z", floats({1}, {0})}}),
               "declares 'y' as");
}

}  // namespace
}  // namespace milrun
