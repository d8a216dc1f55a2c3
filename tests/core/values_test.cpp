// Shapes, narrow floats, tensors and state buffers.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "core/half.h"
#include "core/state_buffer.h"
#include "milrun/tensor.h"
#include "support/errors.h"
#include "support/property.h"

namespace milrun {
namespace {

using test::Trial;
using testing::ElementsAre;

TEST(Shape, EditsAndCounts) {
  Shape shape{2, 3};
  shape.insert(1, 5);
  EXPECT_EQ(to_string(shape), "[2, 5, 3]");
  EXPECT_EQ(to_string(dense_strides(shape)), "[15, 3, 1]");
  EXPECT_EQ(to_string(unflatten(22, shape)), "[1, 2, 1]");
  shape.erase(0);
  EXPECT_EQ(shape.count(), 15);
  EXPECT_EQ(Shape().count(), 1);
  EXPECT_ERROR(Shape::filled(9, 1), "more than 8 dimensions");
  EXPECT_ERROR(Shape::filled(4, 1 << 16).count(), "too large");
  EXPECT_EQ(normalize_axis(-2, 2), 0);
  EXPECT_ERROR(normalize_axis(2, 2), "axis 2 is out of range");
}

TEST(Shape, BroadcastsAndFits) {
  EXPECT_EQ(to_string(broadcast({3, 1}, {2, 1, 0})), "[2, 3, 0]");
  EXPECT_ERROR(broadcast({3}, {2, 0}), "do not broadcast");
  EXPECT_TRUE(fits({2, 3}, {kUnknownDim, 3}));
  EXPECT_FALSE(fits({2, 3}, {kUnknownDim, 4}));
  EXPECT_FALSE(fits({2, 3}, {kUnknownDim}));
}

TEST(Half, EveryValueAndEveryTieRoundsAsDefined) {
  for (uint16_t half = 0; half < 0x7C00; ++half) {
    const int exponent = half >> 10;
    const float value =
        std::ldexp(static_cast<float>(half % 1024 + (exponent > 0 ? 1024 : 0)), std::max(exponent, 1) - 25);
    const float tie = value + std::ldexp(1.0F, std::max(exponent, 1) - 26);
    ASSERT_EQ(half_to_float(half), value);
    ASSERT_EQ(float_to_half(-value), half | 0x8000);
    ASSERT_EQ(float_to_half(tie), half + half % 2);
    ASSERT_EQ(float_to_half(std::nextafter(tie, 0.0F)), half);
    ASSERT_EQ(float_to_half(std::nextafter(tie, INFINITY)), half + 1);
    ASSERT_EQ(double_to_half(tie * (1 + 1e-12)), half + 1);
    ASSERT_EQ(double_to_half(tie * (1 - 1e-12)), half);
  }
  EXPECT_EQ(round_to_half(-INFINITY), -INFINITY);
  EXPECT_EQ(double_to_half(1e300), 0x7C00);
  EXPECT_TRUE(std::isnan(round_to_half(NAN)));
}

TEST(Half, OtherNarrowFloats) {
  EXPECT_EQ(bfloat_to_float(0xC040), -3);
  EXPECT_EQ(fp8_e5m2_to_float(0x7B), 57344);
  EXPECT_EQ(fp8_e4m3_to_float(0xFE), -448);
  EXPECT_EQ(fp8_e4m3_to_float(0x01), 0x1p-9F);
  EXPECT_TRUE(std::isnan(fp8_e4m3_to_float(0x7F)));
}

TEST(Tensor, RefusesWhatItCannotHold) {
  EXPECT_THAT(Tensor(DType::kFp16, {2}).to_floats(), ElementsAre(0, 0));
  EXPECT_ERROR(Tensor(DType::kInt4, {2}), "cannot hold int4");
  EXPECT_ERROR(Tensor(DType::kFp32, {-1}), "size -1");
  EXPECT_ERROR(Tensor(DType::kFp32, {1 << 25, 1 << 25}), "out of memory: it needs 4294967296 MB more");
  EXPECT_ERROR(Tensor({3}, std::vector<float>{1}), "1 values were given");
  EXPECT_ERROR(Tensor::borrow(DType::kFp32, {1}, nullptr), "no data");
}

TEST(Tensor, ConversionsToIntegersAreExact) {
  const auto convert = [](double value, DType dtype) { return Tensor::borrow(DType::kFp64, {}, &value).to(dtype); };
  EXPECT_THAT(convert(INT32_MIN, DType::kInt64).to_ints(), ElementsAre(INT32_MIN));
  EXPECT_THAT(convert(2049.5, DType::kFp16).to_ints(), ElementsAre(2050));
  EXPECT_THAT(convert(1, DType::kBool).to_floats(), ElementsAre(1));
  for (const double value : std::initializer_list<double>{0.5, 0x1p31, NAN, INFINITY}) {
    EXPECT_ERROR(convert(value, DType::kInt32), "which int32 cannot hold");
  }
  EXPECT_ERROR(convert(-1, DType::kInt8).to(DType::kUint64), "is -1, which uint64 cannot hold");
  EXPECT_ERROR(convert(2, DType::kBool), "bool cannot hold");
}

TEST(TensorMap, KeepsOrderAndReplacesByName) {
  TensorMap map{{"b", Tensor(DType::kFp32, {1})}, {"a", Tensor(DType::kFp32, {2})}};
  map.set("b", Tensor(DType::kFp32, {3}));
  EXPECT_EQ(map.size(), 2);
  EXPECT_EQ(map.begin()->second.size(), 3);
  EXPECT_ERROR(map.at("c"), "there are 'b', 'a'");
}

TEST(StateBuffer, RollsBackToTheLastCommit) {
  test::check_property([](Trial& /*trial*/) {
    const int64_t size = Trial::between(0, 700);
    StateBuffer state({DType::kFp16, {size}});
    std::vector<std::byte> committed(2 * size);
    for (int call = 1; call < 6; ++call) {
      std::vector<std::byte> written = committed;
      for (int64_t writes = Trial::between(0, 4); writes > 0; --writes) {
        const int64_t first = Trial::between(0, size);
        const int64_t count = Trial::between(0, size - first);
        const auto value = static_cast<std::byte>(call * 8 + writes);
        std::fill_n(state.modify(first, count), 2 * count, value);
        std::fill_n(written.begin() + 2 * first, 2 * count, value);
      }
      if (Trial::flip()) {
        state.commit();
        committed = written;
      } else {
        state.roll_back();
      }
      test::require(std::ranges::equal(committed, std::span(state.data(), state.size_bytes())), "only commits last");
    }
  });
}

}  // namespace
}  // namespace milrun
