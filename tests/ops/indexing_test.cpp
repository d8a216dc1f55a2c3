// The ops that scatter, rearrange and search.
#include <gtest/gtest.h>

#include <cmath>

#include "support/op_cases.h"

namespace milrun::test {
namespace {

TEST(Scatter, ModesApplyInOrder) {
  const std::vector<Given> twice{
      {"data", floats({3}, {1, 12, 3})}, {"indices", ints({1, 1})}, {"updates", floats({2}, {2, 3})}};
  expect_cases("scatter", {{twice, {3}, {1, 17, 3}}});
  for (const auto& [mode, value] :
       {std::pair{"update", 3.0}, {"sub", 7}, {"mul", 72}, {"div", 2}, {"max", 12}, {"min", 2}}) {
    expect_cases("scatter", {{with(twice, {{"mode", mode}}), {3}, {1, value, 3}}});
  }
  const std::vector<Given> extremes{
      {"data", ints({INT32_MIN, 7, -16777217})}, {"indices", ints({0, 1, 2})}, {"updates", ints({-1, 0, 1})}};
  expect_cases("scatter", {{with(extremes, {{"mode", "div"}}), {3}, {INT32_MIN, 0, -16777217}},
                           {with(extremes, {{"mode", "min"}}), {3}, {INT32_MIN, 0, -16777217}},
                           {extremes, {3}, {INT32_MAX, 7, -16777216}},
                           {{{"data", floats({2}, {NAN, 1})},
                             {"indices", ints({0, 1})},
                             {"updates", floats({2}, {1, NAN})},
                             {"mode", "max"}},
                            {2},
                            {NAN, NAN}}});
}

TEST(Scatter, IndexForms) {
  const Given data{"data", ramp({2, 3})};
  const Given column{"updates", floats({2, 1}, {10, 20})};
  expect_cases("scatter", {{{data, {"indices", ints({-1})}, column, {"axis", 1}}, {2, 3}, {0, 1, 12, 3, 4, 25}, 16}});
  expect_refusals("scatter", {{{data, {"indices", ints({-1})}, column, {"axis", 1}}, "index -1 is out of range", 17},
                              {{data, {"indices", ints({0})}, column}, "expected [1, 3]"}});
  expect_cases(
      "scatter_along_axis",
      {{{data, {"indices", ints({2, 1}, {2, 0})}, column, {"axis", -1}}, {2, 3}, {0, 1, 12, 23, 4, 5}},
       {{data, {"indices", ints({1, 3}, {1, 0, 1})}, {"updates", floats({1, 3}, {7, 8, 9})}, {"mode", "update"}},
        {2, 3},
        {0, 8, 2, 7, 4, 9}}});
  expect_cases("scatter_nd", {{{data, {"indices", ints({2, 2}, {1, 0, 0, 2})}, {"updates", floats({2}, {10, 20})}},
                               {2, 3},
                               {0, 1, 22, 13, 4, 5}},
                              {{data, {"indices", ints({1})}, {"updates", ramp({3})}}, {2, 3}, {0, 1, 2, 3, 5, 7}}});
  expect_refusals("scatter_nd", {{{data, {"indices", ints({2, 0})}, {"updates", 1.0}}, "index 2 is out of range"}});
}

TEST(Rearrange, DepthAndPixelShufflesOrderChannelsDifferently) {
  const Given deep{"x", ramp({1, 8, 1, 1})};
  const Given wide{"x", ramp({1, 2, 2, 4})};
  expect_cases("depth_to_space", {{{deep, {"block_size", 2}}, {1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7}}});
  expect_cases("pixel_shuffle",
               {{{{"x", ramp({1, 4, 1, 2})}, {"upscale_factor", 2}}, {1, 1, 2, 4}, {0, 2, 1, 3, 4, 6, 5, 7}},
                {{deep, {"upscale_factor", 2}}, {1, 2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7}}});
  expect_cases("space_to_depth",
               {{{wide, {"block_size", 2}}, {1, 8, 1, 2}, {0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15}}});
  expect_cases(
      "pixel_unshuffle",
      {{{wide, {"downscale_factor", 2}}, {1, 8, 1, 2}, {0, 2, 1, 3, 4, 6, 5, 7, 8, 10, 9, 11, 12, 14, 13, 15}}});
  expect_refusals("depth_to_space",
                  {{{deep, {"block_size", 3}}, "not a multiple of 9"}, {{deep, {"block_size", 0}}, "at least 1"}});
}

TEST(Rearrange, BatchBlocksHaveMargins) {
  const Given blocks{"block_shape", ints({1, 2})};
  const ConstantPtr margins = ints({2, 2}, {0, 0, 1, 0});
  const Given images{"x", floats({2, 1, 1, 3}, {1, 2, 3, 4, 5, 6})};
  expect_cases("space_to_batch", {{{images, blocks, {"paddings", margins}}, {4, 1, 1, 2}, {0, 2, 0, 5, 1, 3, 4, 6}}});
  expect_cases(
      "batch_to_space",
      {{{{"x", floats({4, 1, 1, 2}, {9, 2, 9, 5, 1, 3, 4, 6})}, blocks, {"crops", margins}},
        {2, 1, 1, 3},
        {1, 2, 3, 4, 5, 6}},
       {{images, {"block_shape", ints({2, 1})}, {"crops", ints({2, 2}, {1, 0, 0, 1})}}, {1, 1, 1, 2}, {4, 5}}});
  expect_refusals("space_to_batch",
                  {{{images, blocks, {"paddings", ints({2, 2}, {0, 0, 0, 0})}}, "not a multiple of 2"}});
  expect_refusals("batch_to_space",
                  {{{images, blocks, {"crops", ints({2, 2}, {1, 1, 0, 0})}}, "more than the images have"}});
}

TEST(Rearrange, SequencesAndBands) {
  const Given x{"x", floats({3, 2}, {1, 2, 3, 4, 5, 6})};
  expect_cases("reverse_sequence", {{{x, {"lengths", ints({3, 2})}, {"batch_axis", 1}}, {3, 2}, {5, 4, 3, 2, 1, 6}},
                                    {{x, {"lengths", ints({0, 1, 2})}, {"seq_axis", -1}}, {3, 2}, {1, 2, 3, 4, 6, 5}}});
  expect_refusals("reverse_sequence",
                  {{{x, {"lengths", ints({4, 2})}, {"batch_axis", 1}}, "length 4 is out of range"}});
  expect_cases("band_part", {{{x}, {3, 2}, {1, 2, 3, 4, 5, 6}},
                             {{x, {"lower", 0}}, {3, 2}, {1, 2, 0, 4, 0, 0}},
                             {{x, {"lower", 1}, {"upper", 0}}, {3, 2}, {1, 0, 3, 4, 0, 6}}});
}

TEST(Search, SortsAreStableAndPutNanOnTop) {
  const Given x{"x", floats({2, 3}, {0, NAN, -0.0F, -2, 5, -1})};
  expect_cases("argsort", {{{x}, {2, 3}, {1, 0, 2, 1, 2, 0}},
                           {{x, {"axis", 0}, {"ascending", true}}, {2, 3}, {1, 1, 1, 0, 0, 0}}});
  expect_cases("topk",
               {{{x}, {2, 1}, {NAN, 5}}, {{{"x", ints({3, -7, 5})}, {"k", -1}, {"ascending", true}}, {3}, {-7, 3, 5}}});
  const Result indices = run_op_all("topk", {x, {"k", 2}, {"output_indices_dtype", "uint16"}}).at(1);
  expect_result(indices, {2, 2}, {1, 0, 1, 2});
  EXPECT_EQ(indices.dtype, DType::kUint16);
  EXPECT_EQ(run_op_all("topk", {x, {"return_indices", false}}).size(), 1);
  expect_refusals("topk", {{{x, {"k", 4}}, "expected 0 to 3"}});
  expect_cases("non_zero", {{{x}, {4, 2}, {0, 1, 1, 0, 1, 1, 1, 2}},
                            {{{"x", ints({0, INT32_MIN})}}, {1, 1}, {1}},
                            {{{"x", bools({1}, {0})}}, {0, 1}, {}}});
}

TEST(Search, SuppressionKeepsTheBestOfOverlappingBoxes) {
  const std::string op = "non_maximum_suppression";
  const std::vector<Given> limits{{"iou_threshold", 0.5}, {"max_boxes", 3}};
  const auto old = with(limits, {{"boxes", floats({1, 3, 4}, {0, 0, 4, 4, 1, 0, 4, 4, 9, 9, 2, 2})},
                                 {"scores", floats({1, 3, 2}, {5, 0, 0, 6, 1, 0})}});
  const auto all = run_op_all(op, with(old, {{"score_threshold", 0.0}}), 16);
  expect_result(all.at(0), {1, 3, 4}, {1, 0, 4, 4, 9, 9, 2, 2, 0, 0, 0, 0});
  expect_result(all.at(1), {1, 3, 2}, {0, 6, 1, 0, 0, 0});
  expect_result(all.at(2), {1, 3}, {1, 2, -1});
  expect_result(all.at(3), {1}, {2});
  expect_result(run_op_all(op, with(old, {{"score_threshold", 2.0}, {"per_class_suppression", true}}), 16).at(2),
                {1, 3}, {1, 0, -1});
  expect_result(run_op_all(op, with(old, {{"score_threshold", 7.0}}), 16).at(2), {1, 3}, {1, -1, -1});
  const auto transposed = with(limits, {{"boxes", floats({1, 4, 3}, {0, 1, 9, 0, 0, 9, 4, 4, 2, 4, 4, 2})},
                                        {"scores", floats({1, 1, 3}, {5, 6, 1})}});
  expect_cases(op, {{transposed, {1, 4, 3}, {1, 9, 0, 0, 9, 0, 4, 2, 0, 4, 2, 0}, 17}});
  expect_refusals(op, {{old, "'boxes' has shape [1, 3, 4]", 17}});
}

TEST(Search, SuppressionAtItsEdges) {
  // With a width of 1 the boxes overlap by exactly a half, and with a width of -2 the second is inside out.
  const auto chosen = [](float width, int opset) {
    const bool is_old = opset < 17;
    return run_op_all("non_maximum_suppression",
                      {{"boxes", is_old ? floats({1, 2, 4}, {0, 0, 2, 2, 0, 0, width, 2})
                                        : floats({1, 4, 2}, {0, 0, 0, 0, 2, width, 2, 2})},
                       {"scores", floats(is_old ? Shape{1, 2, 1} : Shape{1, 1, 2}, {2, 1})},
                       {"iou_threshold", 0.5},
                       {"max_boxes", 2}},
                      opset)
        .at(2);
  };
  expect_result(chosen(1, 16), {1, 2}, {0, 1});
  expect_result(chosen(1, 17), {1, 2}, {0, -1});
  expect_result(chosen(-2, 17), {1, 2}, {0, 1});
}

}  // namespace
}  // namespace milrun::test
