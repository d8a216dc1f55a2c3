// Pooling, resizing and resampling.
#include <gtest/gtest.h>

#include <cmath>

#include "support/op_cases.h"

namespace milrun::test {
namespace {

TEST(Pool, PaddingAndRounding) {
  const std::vector<Given> line{
      {"x", floats({1, 1, 5}, {-1, -2, -3, -4, -5})}, {"kernel_sizes", ints({2})}, {"strides", ints({2})}};
  const Given ignored{"pad", ints({7, 7})};
  const Given up{"ceil_mode", true};
  const auto padded = with(line, {{"pad_type", "custom"}, {"pad", ints({1, 1})}});
  expect_cases("max_pool", {{with(line, {{"pad_type", "valid"}, ignored}), {1, 1, 2}, {-1, -3}},
                            {with(line, {{"pad_type", "valid"}, up}), {1, 1, 3}, {-1, -3, -5}},
                            {with(line, {{"pad_type", "same_lower"}, ignored}), {1, 1, 3}, {-1, -2, -4}},
                            {with(padded, {up}), {1, 1, 3}, {-1, -2, -4}}});
  expect_cases("avg_pool", {{with(line, {{"pad_type", "same"}}), {1, 1, 3}, {-1.5, -3.5, -2.5}},
                            {with(line, {{"pad_type", "valid"}, up}), {1, 1, 3}, {-1.5, -3.5, -5}},
                            {with(padded, {{"exclude_padding_from_average", true}}), {1, 1, 3}, {-1, -2.5, -4.5}},
                            {{{"x", ramp({1, 1, 2, 2, 3})}, {"kernel_sizes", ints({2, 1, 2})}, {"pad_type", "valid"}},
                             {1, 1, 1, 2, 2},
                             {3.5, 4.5, 6.5, 7.5}}});
  expect_cases("l2_pool", {{with(line, {{"pad_type", "valid"}}), {1, 1, 2}, {std::sqrt(5), 5}}});
  const std::vector<Given> square{{"x", ramp({1, 1, 2, 2})}, {"pad_type", "valid"}};
  expect_refusals("max_pool",
                  {{with(square, {{"kernel_sizes", ints({1, 3})}}), "a window of 3 does not fit axis 3"},
                   {with(square, {{"kernel_sizes", ints({1})}}), "expected 2"},
                   {with(square, {{"kernel_sizes", ints({1, 1})}, {"strides", ints({1, 0})}}), "stride 0"}});
}

TEST(Pool, AnEmptyInputLeavesOnlyPadding) {
  expect_cases("avg_pool",
               {{{{"x", ramp({1, 1, 0})}, {"kernel_sizes", ints({1})}, {"pad_type", "custom"}, {"pad", ints({1, 1})}},
                 {1, 1, 2},
                 {0, 0}}});
}

TEST(Pool, SamePaddingKeepsAnEmptyInputEmpty) {
  const std::vector<Given> same{{"x", ramp({1, 1, 0})}, {"strides", ints({2})}, {"pad_type", "same"}};
  expect_result(run_op("max_pool", with(same, {{"kernel_sizes", ints({3})}})), {1, 1, 0}, {});
  expect_result(run_op("conv", with(same, {{"weight", ramp({1, 1, 3})}})), {1, 1, 0}, {});
}

TEST(Pool, AHugeWindowCostsOnlyWhatItCovers) {
  expect_cases("max_pool",
               {{{{"x", ramp({1, 1, 2, 2})}, {"kernel_sizes", ints({INT32_MAX, INT32_MAX})}, {"pad_type", "same"}},
                 {1, 1, 2, 2},
                 {3, 3, 3, 3}}});
}

TEST(Resize, EachGrid) {
  // On a ramp, linear interpolation gives the positions themselves.
  const Given x{"x", ramp({1, 1, 3})};
  const auto to = [&](int width, const char* mode) {
    return std::vector<Given>{x, {"target_size_width", width}, {"sampling_mode", mode}};
  };
  expect_cases("resize_bilinear", {{to(4, "DEFAULT"), {1, 1, 4}, {0, 0.75, 1.5, 2}},
                                   {to(4, "STRICT_ALIGN_CORNERS"), {1, 1, 4}, {0, 2.0 / 3, 4.0 / 3, 2}},
                                   {to(1, "STRICT_ALIGN_CORNERS"), {1, 1, 1}, {0}},
                                   {to(1, "ALIGN_CORNERS"), {1, 1, 1}, {1}},
                                   {to(4, "OFFSET_CORNERS"), {1, 1, 4}, {0.25, 0.75, 1.25, 1.75}},
                                   {to(4, "UNALIGN_CORNERS"), {1, 1, 4}, {0, 0.625, 1.375, 2}}});
  const std::vector<Given> longer{x, {"scale_factor_width", 1.5}};
  const Given unaligned{"align_corners", false};
  expect_cases("upsample_bilinear",
               {{longer, {1, 1, 4}, {0, 2.0 / 3, 4.0 / 3, 2}},
                {with(longer, {unaligned}), {1, 1, 4}, {0, 0.625, 1.375, 2}},
                {with(longer, {unaligned, {"half_pixel_centers", false}}), {1, 1, 4}, {0, 0.75, 1.5, 2}}});
  expect_cases("upsample_nearest_neighbor",
               {{with(longer, {{"scale_factor_height", 2}}), {1, 2, 4}, {0, 0, 1, 2, 0, 0, 1, 2}},
                {{{"x", ramp({1, 1, 10})}, {"scale_factor_width", 0.7}}, {1, 1, 7}, {0, 1, 2, 4, 5, 7, 8}}});
  expect_cases("resize_nearest_neighbor",
               {{{x, {"target_size_height", 1}, {"target_size_width", 4}}, {1, 1, 4}, {0, 1, 1, 2}}});
  expect_refusals("upsample_bilinear", {{{x, {"half_pixel_centers", true}}, "cannot both be true"},
                                        {{x, {"scale_factor_width", 1e30}}, "cannot scale"}});
  expect_refusals("resize_bilinear", {{{{"x", ramp({1, 0, 3})}}, "cannot resize [1, 0, 3]"}});
}

TEST(Resize, AnyAxesAndIntegers) {
  expect_cases("resize",
               {{{{"x", ramp({2, 1, 2})}, {"shape", ints({4, 0, 1})}, {"resized_dims", 3}}, {4, 1, 1}, {0, 1, 2, 2}},
                {{{"x", ints({0, 10})}, {"shape", ints({9, 3})}, {"resized_dims", 1}}, {3}, {0, 7, 10}},
                {{{"x", ints({-1, 16777217})},
                  {"shape", ints({3})},
                  {"resized_dims", 1},
                  {"interpolation_mode", "NEAREST_NEIGHBOR"}},
                 {3},
                 {-1, 16777217, 16777217}}});
  expect_refusals("resize", {{{{"x", ramp({2})}, {"shape", ints({1, 1})}, {"resized_dims", 2}}, "expected 0 to 1"}});
}

std::vector<Given> lookup(const char* sampling, const char* padding, const char* range, bool aligned) {
  return {{"x", floats({1, 1, 1, 3}, {10, 20, 40})},
          {"sampling_mode", sampling},
          {"padding_mode", padding},
          {"padding_value", 2.0},
          {"coordinates_mode", range},
          {"align_corners", aligned}};
}

TEST(Resample, PaddingsAndRanges) {
  const Given pixels{"coordinates", floats({1, 1, 4, 2}, {-0.5, 0, 1.5, 0, 4.25, 0, NAN, 0})};
  const auto outside = [&](const char* sampling, const char* padding) {
    return with(lookup(sampling, padding, "unnormalized", false), {pixels});
  };
  const Given shares{"coordinates", floats({1, 1, 1, 2}, {0.75, 0.5})};
  expect_cases("resample",
               {{outside("bilinear", "constant"), {1, 1, 1, 4}, {6, 30, 2, NAN}},
                {outside("bilinear", "border"), {1, 1, 1, 4}, {10, 30, 40, NAN}},
                {outside("bilinear", "reflection"), {1, 1, 1, 4}, {15, 30, 12.5, NAN}},
                {outside("bilinear", "symmetric"), {1, 1, 1, 4}, {10, 30, 17.5, NAN}},
                {outside("nearest", "constant"), {1, 1, 1, 4}, {10, 40, 2, NAN}},
                {with(lookup("bilinear", "border", "normalized_zero_to_one", true), {shares}), {1, 1, 1, 1}, {30}},
                {with(lookup("bilinear", "border", "normalized_zero_to_one", false), {shares}), {1, 1, 1, 1}, {35}},
                {with(lookup("bilinear", "border", "normalized_minus_one_to_one", true),
                      {{"coordinates", ints({1, 1, 1, 2}, {-1, 0})}}),
                 {1, 1, 1, 1},
                 {10}}});
  expect_refusals("resample",
                  {{with(lookup("nearest", "border", "unnormalized", true), {{"coordinates", ramp({2, 1, 1, 2})}}),
                    "expected [1, 1, 1, 2]"}});
  const std::vector<Given> flip{
      {"transform_matrix", floats({1, 6}, {-1, 0, 0, 0, 1, 0})}, {"output_height", 1}, {"output_width", 2}};
  expect_cases(
      "affine",
      {{with(lookup("bilinear", "constant", "normalized_minus_one_to_one", true), flip), {1, 1, 1, 2}, {40, 10}},
       {with(lookup("bilinear", "constant", "normalized_minus_one_to_one", false), flip), {1, 1, 1, 2}, {35, 12.5}}});
}

TEST(Resample, CropsInEachConvention) {
  // A pixel holds 15 * image + 5 * row + column.
  const std::vector<Given> crop{{"x", ramp({2, 1, 3, 5})}, {"target_width", 2}};
  const auto aligned = with(crop, {{"sampling_mode", "ALIGN_CORNERS"}});
  const auto box = [](const std::vector<float>& corners) { return Given{"boxes", floats({1, 4}, corners)}; };
  expect_cases(
      "crop_resize",
      {{with(aligned, {{"roi", floats({1, 1, 4, 1, 1}, {0, 3, 2, 1})}}), {1, 2, 1, 1, 2}, {8, 6, 23, 21}, 16},
       {with(aligned, {{"roi", floats({1, 1, 5, 1, 1}, {1, 0, 0.5, 1, 1})}, {"normalized_coordinates", true}}),
        {1, 1, 1, 1, 2},
        {22, 24},
        16},
       {with(aligned, {box({2, 0, 9, 0}),
                       {"box_coordinate_mode", "CORNERS_WIDTH_FIRST"},
                       {"spatial_scale", 0.5},
                       {"pad_value", -1.0}}),
        {1, 1, 1, 2},
        {1, -1}},
       {with(aligned,
             {box({1, 2, 0, 3}), {"box_coordinate_mode", "CENTER_SIZE_HEIGHT_FIRST"}, {"box_indices", ints({1})}}),
        {1, 1, 1, 2},
        {20.5, 23.5}},
       {with(crop, {box({1, 1, 1, 4})}), {1, 1, 1, 2}, {6, 8}},
       {with(crop, {box({0, 0, 1, 1}), {"normalized_coordinates", true}, {"sampling_mode", "UNALIGN_CORNERS"}}),
        {1, 1, 1, 2},
        {5.75, 8.25}}});
  expect_refusals("crop_resize", {{with(crop, {box({0, 0, 1, 1}), {"box_indices", ints({2})}}), "names image 2"},
                                  {with(crop, {{"boxes", ramp({3, 4})}}), "names image 2"}});
}

}  // namespace
}  // namespace milrun::test
