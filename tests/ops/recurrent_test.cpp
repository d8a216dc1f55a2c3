#include <gtest/gtest.h>

#include <cmath>

#include "support/op_cases.h"

namespace milrun::test {
namespace {

const Given kSteps{"x", floats({3, 1, 1}, {1, 2, 3})};
const Given kSequence{"output_sequence", true};
const Given kLinear{"activation", "linear"};

TEST(Recurrent, RnnDirectionsAndDefaults) {
  const std::vector<Given> rnn{kSteps,
                               {"initial_h", floats({1, 1}, {4})},
                               {"weight_ih", typed(DType::kFp16, {1, 1}, {1})},
                               {"weight_hh", floats({1, 1}, {0.5})}};
  expect_cases("rnn", {{with(rnn, {kLinear, kSequence}), {3, 1, 1}, {3, 3.5, 4.75}},
                       {with(rnn, {kLinear, kSequence, {"direction", "reverse"}}), {3, 1, 1}, {5, 4.5, 3.25}},
                       {with(rnn, {{"activation", "relu"}, {"bias", floats({1}, {-2.5})}}), {1, 1, 1}, {0.5}},
                       {rnn, {1, 1, 1}, {std::tanh(3 + std::tanh(2 + std::tanh(3) / 2) / 2)}}});
  expect_refusals("rnn", {{with(rnn, {{"direction", "bidirectional"}}), "'direction' is 'bidirectional'"},
                          {with(rnn, {{"activation", "gelu"}}), "'activation' is 'gelu'"},
                          {with(rnn, {{"bias", ramp({2})}}), "'bias' has shape [2]; expected [1]"}});
}

TEST(Recurrent, TheInitialStateMayHaveSpareRows) {
  const std::vector<Given> rnn{
      {"x", ramp({1, 2, 1})}, {"weight_ih", floats({1, 1}, {10})}, {"weight_hh", floats({1, 1}, {1})}, kLinear};
  expect_cases("rnn", {{with(rnn, {{"initial_h", floats({3, 1}, {4, 5, 6})}}), {1, 2, 1}, {4, 15}}});
  expect_refusals("rnn", {{with(rnn, {{"initial_h", ramp({1, 1})}}), "'initial_h' has shape [1, 1]; expected [2, 1]"}});
}

TEST(Recurrent, GruResetsBeforeOrAfterItsBias) {
  // The reset gate is 0.5 and the update gate 0.25.
  const std::vector<Given> gru{{"x", floats({1, 1, 1}, {1})},
                               {"initial_h", floats({1, 1}, {4})},
                               {"weight_ih", floats({3, 1}, {0.5, 1, 0.25})},
                               {"weight_hh", floats({3, 1}, {0, 3, 0})},
                               {"bias", floats({3}, {0, 2, 0})},
                               {"input_bias", floats({3}, {0, 7, 0})},
                               kLinear,
                               {"recurrent_activation", "linear"}};
  expect_cases("gru",
               {{gru, {1, 1, 1}, {0.75 * 16 + 1}}, {with(gru, {{"reset_after", true}}), {1, 1, 1}, {0.75 * 15 + 1}}});
}

TEST(Recurrent, LstmHalvesLineUpWithTheInput) {
  // With all gates open, the memory sums the input.
  const Given open{"bias", floats({4}, {9, 9, 9, 0})};
  const std::vector<Given> lstm{kSteps,
                                {"initial_h", ramp({1, 2})},
                                {"initial_c", floats({1, 2}, {0, 10})},
                                {"weight_ih", floats({4, 1}, {0, 0, 0, 1})},
                                {"weight_hh", floats({4, 1}, {0, 0, 0, 0})},
                                open,
                                kLinear,
                                {"cell_activation", "linear"},
                                {"recurrent_activation", "hard_sigmoid"},
                                {"direction", "bidirectional"}};
  const auto both = with(lstm, {{"weight_ih_back", floats({4, 1}, {0, 0, 0, 2})},
                                {"weight_hh_back", floats({4, 1}, {0, 0, 0, 0})},
                                {"bias_back", open.values[0]}});
  expect_cases("lstm", {{with(both, {kSequence}), {3, 1, 2}, {1, 22, 3, 20, 6, 16}},
                        {both, {1, 1, 2}, {6, 22}},
                        {with(both, {{"clip", 5.0}}), {1, 1, 2}, {5, 5}}});
  const auto shut = run_op_all("lstm", with(both, {{"peephole_back", floats({3}, {0, 0, -9})}}));
  expect_result(shut.at(1), {1, 2}, {6, 0});
  expect_result(shut.at(2), {1, 2}, {6, 22});
  expect_refusals("lstm", {{lstm, "needs 'weight_ih_back'"}, {with(both, {{"clip", -1.0}}), "'clip' is -1"}});
}

}  // namespace
}  // namespace milrun::test
