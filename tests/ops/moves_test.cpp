// The ops that reshape, slice, join and generate.
#include <gtest/gtest.h>

#include "support/op_cases.h"

namespace milrun::test {
namespace {

using List = std::vector<ConstantPtr>;

const Given kX{"x", ramp({2, 3})};
const std::vector<double> kSix{0, 1, 2, 3, 4, 5};

TEST(Moves, Reshape) {
  expect_cases("identity", {{{kX}, {2, 3}, kSix}});
  expect_cases("reshape", {{{kX, {"shape", ints({3, -1})}}, {3, 2}, kSix},
                           {{kX, {"shape", ints({0, -1})}}, {2, 3}, kSix, 15},
                           {{kX, {"shape", ints({0, -1, 0})}}, {1, 2, 3}, kSix, 17},
                           {{{"x", ramp({0, 3})}, {"shape", ints({3, 0})}}, {3, 0}, {}},
                           {{{"x", ramp({0, 6})}, {"shape", ints({-1, 3})}}, {0, 3}, {}}});
  expect_refusals("reshape", {{{kX, {"shape", ints({0, -1, 0})}}, "before iOS 17", 16},
                              {{kX, {"shape", ints({-1, -1})}}, "one -1"},
                              {{kX, {"shape", ints({4, -1})}}, "cannot reshape [2, 3] to [4, ?]"},
                              {{kX, {"shape", ints({7})}}, "cannot reshape [2, 3] to [7]"}});
  expect_cases("reshape_like", {{{kX,
                                  {"ref_tensors", List{ramp({3, 5}), ramp({4, 1, 2})}},
                                  {"begins", List{make_int(0), make_int(-2)}},
                                  {"ends", List{make_int(-1), make_int(0)}},
                                  {"end_masks", List{make_bool(false), make_bool(true)}}},
                                 {3, 1, 2},
                                 kSix}});
  expect_cases("flatten2d", {{{{"x", ramp({1, 2, 3})}}, {1, 6}, kSix},
                             {{kX, {"axis", 2}}, {6, 1}, kSix},
                             {{kX, {"axis", -2}}, {1, 6}, kSix}});
}

TEST(Moves, Axes) {
  expect_cases("expand_dims", {{{kX, {"axes", ints({-1, 1})}}, {2, 1, 3, 1}, kSix}});
  expect_refusals("expand_dims",
                  {{{kX, {"axes", ints({3, -1})}}, "twice"}, {{kX, {"axes", ints({3})}}, "out of range"}});
  const Given thin{"x", ramp({1, 6, 1})};
  expect_cases("squeeze", {{{thin}, {6}, kSix}, {{thin, {"axes", ints({1, -1})}}, {1, 6}, kSix}});
  expect_cases("transpose", {{{kX, {"perm", ints({-1, 0})}}, {3, 2}, {0, 3, 1, 4, 2, 5}}});
  expect_refusals("transpose", {{{kX, {"perm", ints({1, -1})}}, "twice"}, {{kX, {"perm", ints({0})}}, "expected 2"}});
  expect_cases("reverse",
               {{{kX}, {2, 3}, {5, 4, 3, 2, 1, 0}}, {{kX, {"axes", ints({-2})}}, {2, 3}, {3, 4, 5, 0, 1, 2}}});
}

TEST(Moves, Slices) {
  const Given begin{"begin", ints({1, -1})};
  const Given end{"end", ints({100, 0})};
  const Given backwards{"stride", ints({1, -1})};
  expect_cases(
      "slice_by_index",
      {{{kX, begin, end, backwards}, {1, 2}, {5, 4}},
       {{kX, begin, end}, {1, 0}, {}},
       {{kX, begin, end, backwards, {"end_mask", bools({2}, {0, 1})}}, {1, 3}, {5, 4, 3}},
       {{kX, begin, end, {"begin_mask", bools({2}, {1, 0})}, {"squeeze_mask", bools({2}, {0, 1})}}, {2}, {2, 5}},
       {{kX, {"begin", ints({-9, 9})}, {"end", ints({9, -9})}, {"stride", ints({INT32_MAX, -2})}}, {1, 2}, {2, 0}}});
  expect_refusals("slice_by_index", {{{kX, begin, end, {"stride", ints({1, 0})}}, "is 0"},
                                     {{kX, {"begin", ints({2, 0})}, end, {"squeeze_mask", bools({2}, {1, 0})}},
                                      "index 2 is out of range"}});
  expect_cases("slice_by_size", {{{kX, {"begin", ints({0, -2})}, {"size", ints({-1, 1})}}, {2, 1}, {1, 4}}});
  expect_refusals("slice_by_size", {{{kX, begin, {"size", ints({1, 2})}}, "out of range for axis 1"}});
  expect_cases("slice_update",
               {{{kX, {"update", floats({1, 2}, {8, 9})}, begin, end, backwards}, {2, 3}, {0, 1, 2, 3, 9, 8}}});
  expect_refusals("slice_update", {{{kX, {"update", ramp({1, 3})}, begin, end, backwards}, "has shape [1, 2]"}});
  expect_cases("sliding_windows",
               {{{{"x", ramp({1, 6})}, {"axis", -1}, {"size", 3}, {"stride", 2}}, {1, 2, 3}, {0, 1, 2, 2, 3, 4}}});
  expect_refusals("sliding_windows", {{{kX, {"axis", 0}, {"size", 3}}, "do not fit"}});
  expect_cases(
      "crop",
      {{{{"x", ramp({1, 3, 4})}, {"crop_height", ints({1, 0})}, {"crop_width", ints({1, 2})}}, {1, 2, 1}, {5, 9}}});
  expect_refusals("crop", {{{kX, {"crop_height", ints({2, 1})}, {"crop_width", ints({0, 0})}}, "does not fit"}});
}

TEST(Moves, Split) {
  const auto parts = run_op_all("split", {kX, {"axis", -1}, {"split_sizes", ints({1, 0, 2})}});
  expect_result(parts.at(0), {2, 1}, {0, 3});
  expect_result(parts.at(1), {2, 0}, {});
  expect_result(parts.at(2), {2, 2}, {1, 2, 4, 5});
  expect_result(run_op_all("split", {kX, {"axis", 0}, {"num_splits", 2}}).at(1), {1, 3}, {3, 4, 5});
  expect_refusals("split", {{{kX, {"axis", 1}, {"num_splits", 2}}, "2 parts cover 2 positions"},
                            {{kX, {"axis", 1}, {"split_sizes", ints({4, -1})}}, "negative"},
                            {{kX, {"axis", 1}}, "number of parts"}});
}

TEST(Moves, Joins) {
  const Given pair{"values", List{ramp({2, 2}), floats({2, 2}, {6, 7, 8, 9})}};
  const Given uneven{"values", List{ramp({2, 1}), ramp({2, 0}), floats({2, 2}, {6, 7, 8, 9})}};
  expect_cases("concat", {{{uneven, {"axis", -1}}, {2, 3}, {0, 6, 7, 1, 8, 9}},
                          {{pair, {"axis", 1}, {"interleave", true}}, {2, 4}, {0, 6, 1, 7, 2, 8, 3, 9}},
                          {{{"values", List{make_int(INT32_MAX), make_int(2)}}, {"axis", 0}}, {2}, {INT32_MAX, 2}}});
  expect_refusals("concat", {{{uneven, {"axis", 0}}, "cannot join"},
                             {{uneven, {"axis", 1}, {"interleave", true}}, "cannot join"},
                             {{{"values", List{ramp({1}), ints({1})}}, {"axis", 0}}, "mix fp32 and int32"}});
  expect_cases("stack", {{{pair, {"axis", -2}}, {2, 2, 2}, {0, 1, 6, 7, 2, 3, 8, 9}}});
  expect_cases(
      "tile",
      {{{{"x", ramp({2, 1})}, {"reps", ints({1, 3})}}, {2, 3}, {0, 0, 0, 1, 1, 1}},
       {{{"x", ramp({2, 2})}, {"reps", ints({2, 2})}}, {4, 4}, {0, 1, 0, 1, 2, 3, 2, 3, 0, 1, 0, 1, 2, 3, 2, 3}},
       {{kX, {"reps", ints({0, 2})}}, {0, 6}, {}}});
  expect_refusals("tile", {{{kX, {"reps", ints({2})}}, "expected 2"}, {{kX, {"reps", ints({1, -1})}}, "negative"}});
}

TEST(Moves, Pad) {
  const Given pad{"pad", ints({1, 0, 2, 1})};
  expect_cases("pad",
               {{{kX, pad, {"constant_val", 9.0}}, {3, 6}, {9, 9, 9, 9, 9, 9, 9, 9, 0, 1, 2, 9, 9, 9, 3, 4, 5, 9}},
                {{kX, pad, {"mode", "reflect"}}, {3, 6}, {5, 4, 3, 4, 5, 4, 2, 1, 0, 1, 2, 1, 5, 4, 3, 4, 5, 4}},
                {{kX, pad, {"mode", "replicate"}}, {3, 6}, {0, 0, 0, 1, 2, 2, 0, 0, 0, 1, 2, 2, 3, 3, 3, 4, 5, 5}},
                {{{"x", ramp({2, 0})}, {"pad", ints({0, 1})}}, {2, 1}, {0, 0}}});
  expect_refusals("pad", {{{kX, {"pad", ints({0, 3})}, {"mode", "reflect"}}, "cannot reflect 3 elements"},
                          {{kX, {"pad", ints({0, -1})}}, "negative"},
                          {{kX, {"pad", ints({1})}}, "a pair for each"}});
}

TEST(Moves, Generators) {
  expect_cases("shape", {{{kX}, {2}, {2, 3}}});
  expect_cases("fill", {{{{"shape", ints({1, 2})}, {"value", 16777217}}, {1, 2}, {16777217, 16777217}},
                        {{{"shape", ints({1})}}, {1}, {0}}});
  expect_cases("fill_like", {{{{"ref_tensor", ints({4, 5})}, {"value", 0.5}}, {2}, {0.5, 0.5}}});
  expect_cases("range_1d", {{{{"start", 5}, {"end", -2}, {"step", -3}}, {3}, {5, 2, -1}},
                            {{{"start", 0.0}, {"end", 0.3}, {"step", 0.1}}, {3}, {0, 0.1, 0.2}},
                            {{{"start", 5}, {"end", 2}, {"step", 1}}, {0}, {}}});
  expect_refusals("range_1d", {{{{"start", 5}, {"end", 2}, {"step", 0}}, "in steps of 0"}});
  const Given size{"one_hot_vector_size", 2};
  expect_cases("one_hot", {{{{"indices", ints({1, -1, 2})}, size}, {3, 2}, {0, 1, 0, 0, 0, 0}},
                           {{{"indices", ints({1, 0, 1})}, size, {"axis", 0}, {"on_value", 2.5}, {"off_value", -1.0}},
                            {2, 3},
                            {-1, 2.5, -1, 2.5, -1, 2.5}}});
}

TEST(Moves, Gathers) {
  const Given column{"indices", ints({2, 1}, {2, 0})};
  expect_cases("gather", {{{kX, {"indices", 1}}, {3}, {3, 4, 5}},
                          {{kX, {"indices", ints({-1, 0})}, {"axis", -1}}, {2, 2}, {2, 0, 5, 3}, 16},
                          {{kX, column, {"axis", 1}}, {2, 2, 1}, {2, 0, 5, 3}},
                          {{kX, column, {"axis", 1}, {"batch_dims", 1}}, {2, 1}, {2, 3}}});
  expect_refusals("gather", {{{kX, {"indices", 2}}, "index 2 is out of range for an axis of size 2"},
                             {{kX, {"indices", -1}}, "expected 0 to 1", 17},
                             {{kX, {"indices", -3}}, "expected -2 to 1", 16},
                             {{kX, {"indices", ints({0})}, {"axis", 1}, {"batch_dims", 1}}, "must be equal"}});
  expect_cases("gather_along_axis", {{{kX, column, {"axis", 1}}, {2, 1}, {2, 3}},
                                     {{kX, {"indices", ints({1, 3}, {1, 0, -1})}}, {1, 3}, {3, 1, 5}, 15}});
  expect_refusals("gather_along_axis", {{{kX, column}, "only on axis 0"}});
  expect_cases("gather_nd", {{{kX, {"indices", ints({2, 2}, {1, 2, 0, 1})}}, {2}, {5, 1}},
                             {{kX, {"indices", ints({1})}}, {3}, {3, 4, 5}},
                             {{kX, column, {"batch_dims", 1}}, {2}, {2, 3}}});
  expect_refusals("gather_nd", {{{kX, {"indices", ints({0, 3})}}, "index 3 is out of range"},
                                {{kX, {"indices", ints({0, 0, 0})}}, "at most 2 coordinates"}});
}

TEST(Moves, GatherDecodesRowsOfALargeStoredTable) {
  std::vector<double> values(600 * 32);
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<double>(i % 251);
  const Given table{"x", typed(DType::kFp16, {600, 32}, values)};
  expect_result(run_op("gather", {table, {"indices", 599}}), {32}, {values.end() - 32, values.end()});
}

}  // namespace
}  // namespace milrun::test
