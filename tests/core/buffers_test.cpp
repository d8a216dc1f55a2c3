#include "milrun/buffers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "core/half.h"
#include "core/shape.h"
#include "support/errors.h"

namespace milrun {
namespace {

using Bytes = std::vector<std::uint8_t>;
using testing::ElementsAre;

TEST(StridedArrays, AgreeWithIndexArithmetic) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    // The axes lie in any order, each with or without padding.
    const int rank = random() % 5;
    ArrayLayout layout{DType::kFp16, std::vector<int64_t>(rank), std::vector<int64_t>(rank)};
    std::vector<int> order(rank);
    std::iota(order.rbegin(), order.rend(), 0);
    if (trial % 2 == 0) std::ranges::shuffle(order, random);
    int64_t count = 1;
    for (const int axis : order) {
      layout.shape[axis] = 1 + random() % 4;
      layout.strides[axis] = count += random() % 3 == 0 ? 1 : 0;
      count *= layout.shape[axis];
    }
    std::vector<std::uint16_t> source(count);
    for (int64_t i = 0; i < count; ++i) source[i] = float_to_half(i + 1);

    const Tensor tensor = from_array(layout, source.data(), 2 * count);
    std::vector<float> target(count, -1);
    layout.dtype = DType::kFp32;
    copy_to_array(tensor, layout, target.data(), 4 * count);

    const std::vector<float> values = tensor.to_floats();
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const int64_t offset = offset_of(unflatten(i, Shape::of(layout.shape)), Shape::of(layout.strides));
      ASSERT_EQ(values[i], offset + 1) << trial;
      ASSERT_EQ(target[offset], offset + 1) << trial;
    }
    ASSERT_EQ(std::ranges::count(target, -1), count - tensor.size()) << trial;
  }
}

TEST(StridedArrays, MayRepeatElementsOnlyWhenRead) {
  std::vector<float> data{1, 2, 3, 4};
  EXPECT_THAT(from_array({DType::kFp32, {2, 2}, {0, 1}}, data.data(), 8).to_floats(), ElementsAre(1, 2, 1, 2));
  const Tensor zeros(DType::kFp32, {2, 2});
  EXPECT_ERROR(copy_to_array(zeros, {DType::kFp32, {2, 2}, {0, 1}}, data.data(), 16), "overlap");
  EXPECT_ERROR(copy_to_array(zeros, {DType::kFp32, {2, 2}, {1, 1}}, data.data(), 16), "overlap");
  EXPECT_THAT(data, ElementsAre(1, 2, 3, 4));
}

TEST(StridedArrays, StayInsideTheirMemory) {
  Bytes data(22);
  EXPECT_EQ(from_array({DType::kFp16, {2, 3}, {8, 1}}, data.data(), 22).size(), 6);
  EXPECT_EQ(from_array({DType::kFp16, {2, 0}}, nullptr, 0).size(), 0);
  EXPECT_ERROR(from_array({DType::kFp16, {2, 3}, {8, 1}}, data.data(), 21),
               "the buffer has 21 bytes, and fp16 [2, 3] with strides [8, 1] needs 22");
  EXPECT_ERROR(from_array({DType::kFp16, {2, 3}, {INT64_MAX, 1}}, data.data(), 22), "too large");
  EXPECT_ERROR(from_array({DType::kFp16, {2, 3}, {-3, 1}}, data.data(), 22), "negative stride");
  EXPECT_ERROR(from_array({DType::kFp16, {-1, 3}}, data.data(), 22), "negative size");
  EXPECT_ERROR(from_array({DType::kFp16, {2, 3}, {1}}, data.data(), 22), "has 1 strides");
  EXPECT_ERROR(from_array({DType::kInt4, {2}}, data.data(), 22), "cannot hold int4");
  EXPECT_ERROR(from_array({DType::kFp16, {2}}, nullptr, 22), "null");
  EXPECT_ERROR(copy_to_array(Tensor(DType::kFp32, {3}), {DType::kFp16, {2}}, data.data(), 22), "has shape [3]");
}

TEST(PixelBuffers, BecomePlanesInTheModelsOrder) {
  const Bytes pixels{1, 2, 3, 200, 9, 9, 5, 6, 7, 100};
  const auto planes = [&](PixelFormat format, ColorLayout color) {
    return from_pixels({format, 1, 2, 6}, pixels.data(), pixels.size(), color).to_floats();
  };
  EXPECT_THAT(planes(PixelFormat::kBgra, ColorLayout::kRgb), ElementsAre(3, 7, 2, 6, 1, 5));
  EXPECT_THAT(planes(PixelFormat::kBgra, ColorLayout::kBgr), ElementsAre(1, 5, 2, 6, 3, 7));
  EXPECT_THAT(planes(PixelFormat::kRgba, ColorLayout::kRgb), ElementsAre(1, 5, 2, 6, 3, 7));
  EXPECT_THAT(planes(PixelFormat::kArgb, ColorLayout::kRgb), ElementsAre(2, 6, 3, 7, 200, 100));
  EXPECT_THAT(planes(PixelFormat::kGray, ColorLayout::kRgb), ElementsAre(1, 5, 1, 5, 1, 5));
  EXPECT_THAT(planes(PixelFormat::kArgb, ColorLayout::kGray), ElementsAre(25, 17));
}

TEST(PixelBuffers, AreWrittenRoundedAndOpaque) {
  const Tensor image({1, 3, 2, 1}, std::vector<float>{-4, 1.5, 300, NAN, 7.4, 8});
  Bytes pixels(10, 9);
  copy_to_pixels(image, ColorLayout::kRgb, {PixelFormat::kBgra, 1, 2, 6}, pixels.data(), pixels.size());
  EXPECT_THAT(pixels, ElementsAre(7, 255, 0, 255, 9, 9, 8, 0, 2, 255));

  const PixelLayout depth{PixelFormat::kGrayFp16, 1, 2, 3};
  copy_to_pixels({{1, 1, 2, 1}, std::vector<float>{-0.25, 1000}}, ColorLayout::kGrayFloat, depth, pixels.data(), 5);
  EXPECT_THAT(from_pixels(depth, pixels.data(), 5, ColorLayout::kGrayFloat).to_floats(), ElementsAre(-0.25, 1000));
}

TEST(PixelBuffers, StayInsideTheirMemory) {
  Bytes pixels(20);
  const auto read = [&](const PixelLayout& layout) { from_pixels(layout, pixels.data(), 20, ColorLayout::kRgb); };
  read({PixelFormat::kBgra, 2, 2, 12});
  EXPECT_ERROR(read({PixelFormat::kBgra, 2, 2, 13}), "20 bytes, too few for 2 rows of 13");
  EXPECT_ERROR(read({PixelFormat::kBgra, 2, 2, INT64_MAX}), "too few");
  EXPECT_ERROR(read({PixelFormat::kBgra, 2, 2, 7}), "takes 8 bytes, and bytes_per_row is 7");
  EXPECT_ERROR(read({PixelFormat::kBgra, 0, 2}), "cannot be 0 by 2");
  EXPECT_ERROR(read({PixelFormat::kGrayFp16, 2, 2}), "has colours");
  EXPECT_ERROR(copy_to_pixels(Tensor(DType::kFp32, {1, 3, 1, 1}), ColorLayout::kRgb, {PixelFormat::kBgra, 2, 2},
                              pixels.data(), 20),
               "the image has shape [1, 3, 1, 1]");
}

}  // namespace
}  // namespace milrun
