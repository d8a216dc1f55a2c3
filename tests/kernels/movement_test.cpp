// The kernels that copy, convert and sort elements.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "core/half.h"
#include "kernels/convert.h"
#include "kernels/copy.h"
#include "kernels/sort.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::require;
using test::Trial;

/// A tensor whose axes lie in its storage in any order and direction, with gaps.
struct Scattered {
  Scattered(const Shape& shape, bool may_repeat) : strides(shape) {
    Shape order;
    for (int axis = 0; axis < shape.rank(); ++axis)
      order.insert(Trial::flip() ? 0 : static_cast<int>(Trial::between(0, axis)), axis);
    for (const int64_t axis : order) {
      const int64_t step = Trial::one_of({1, 1, 1, 1, 1, -1, 2, may_repeat ? 0 : 1});
      strides[axis] = size * step;
      if (step < 0 && shape[axis] > 0) start += size * (shape[axis] - 1);
      if (step != 0) size *= shape[axis] * std::abs(step) + Trial::one_of({0, 0, 1});
    }
  }

  Shape strides;
  int64_t start = 0;
  int64_t size = 1;
};

TEST(Copy, TakesAnyStrides) {
  test::check_property([](Trial& trial) {
    Shape shape;
    for (int64_t rank = Trial::between(0, 5), room = 40000; rank > 0; --rank) {
      const int64_t size = Trial::between(Trial::between(0, 20) == 0 ? 0 : 1,
                                          std::min(room, Trial::one_of<int64_t>({3, 40, 300, 30000})));
      shape.insert(static_cast<int>(Trial::between(0, shape.rank())), size);
      room /= std::max<int64_t>(size, 1);
    }
    const Scattered from(shape, true);
    const Scattered to(shape, false);
    std::vector<int32_t> source = trial.integers(from.start + from.size, INT32_MIN, INT32_MAX);
    std::vector<int32_t> expected(to.start + to.size, 77);
    Shape index = Shape::filled(shape.rank(), 0);
    for (int64_t left = shape.count(); left > 0; --left, next_index(index, shape)) {
      expected.at(to.start + offset_of(index, to.strides)) = source.at(from.start + offset_of(index, from.strides));
    }
    test::on_every_target([&](const Context& context) {
      std::vector<int32_t> got(expected.size(), 77);
      const TensorType type{DType::kInt32, shape};
      copy(context, {type, from.strides, source.data() + from.start}, {type, to.strides, got.data() + to.start});
      require(got == expected, "exactly the target's elements are written");
    });
  });
}

int64_t read_bits(const std::vector<uint8_t>& bytes, DType dtype, int64_t index) {
  const int bits = bits_of(dtype);
  uint64_t value = 0;
  for (int64_t i = 0; i < bits; ++i)
    value |= (uint64_t{bytes.at((index * bits + i) / 8)} >> ((index * bits + i) % 8) & 1U) << i;
  if (dtype == DType::kBool) return value != 0 ? 1 : 0;
  return is_signed_integer(dtype) ? static_cast<int64_t>(value << (64 - bits)) >> (64 - bits)
                                  : static_cast<int64_t>(value);
}

TEST(Convert, WidensAnyRangeOfEveryIntegerType) {
  using enum DType;
  for (const DType dtype : {kBool, kInt4, kInt8, kInt16, kInt32, kInt64, kUint1, kUint2, kUint3, kUint4, kUint6, kUint8,
                            kUint16, kUint32}) {
    SCOPED_TRACE(to_string(dtype));
    test::check_property([&](Trial& trial) {
      const int64_t first = Trial::between(0, 40);
      const int64_t count = Trial::between(0, 100);
      const std::vector<int32_t> random = trial.integers(stored_bytes(dtype, first + count), 0, 255);
      const std::vector<uint8_t> bytes(random.begin(), random.end());
      std::vector<int32_t> words(count + 1, 77);
      std::vector<float> floats(count + 1, 77);
      for (int64_t i = 0; i < count; ++i) {
        words[i] = static_cast<int32_t>(read_bits(bytes, dtype, first + i));
        floats[i] = static_cast<float>(read_bits(bytes, dtype, first + i));
      }
      test::on_every_target([&](const Context& /*context*/) {
        std::vector<int32_t> got(count + 1, 77);
        widen(dtype, bytes.data(), first, count, got.data());
        require(got == words, "the integers are equal");
        std::vector<float> got_floats(count + 1, 77);
        widen_to_floats(dtype, bytes.data(), first, count, got_floats.data());
        require(got_floats == floats, "the floats are equal");
      });
    });
  }
}

TEST(Convert, AgreesWithTheScalarFormsOnEveryFp16ValueAndEveryTie) {
  std::vector<uint16_t> fp16_values(65536 + 3);
  std::iota(fp16_values.begin(), fp16_values.end(), 0);
  std::vector<double> widened(fp16_values.size());
  std::ranges::transform(fp16_values, widened.begin(), half_to_float);
  std::vector<float> near{65519.9F, 65520, -1e30F, 1e-30F};
  for (size_t i = 0; i + 1 < fp16_values.size(); ++i) {
    const auto tie = static_cast<float>((widened[i] + widened[i + 1]) / 2);
    near.insert(near.end(), {tie, std::nextafter(tie, i % 3 == 0 ? 0 : 2 * tie)});
  }
  std::vector<double> rounded(near.size());
  std::ranges::transform(near, rounded.begin(), round_to_half);
  EXPECT_NO_THROW(test::on_every_target([&](const Context& context) {
    if (context.threads > 1) return;
    std::vector<float> got(fp16_values.size());
    widen(DType::kFp16, fp16_values.data(), 0, std::ssize(fp16_values), got.data());
    test::require_close(got, widened, 0, 0);
    got = near;
    round_to_fp16(got.data(), std::ssize(got));
    test::require_close(got, rounded, 0, 0);
  }));
}

TEST(Convert, NarrowIntegersWrap) {
  using enum DType;
  const std::vector<int32_t> words{-1, 256, 65538, 0};
  const std::pair<DType, std::vector<int32_t>> cases[] = {
      {kBool, {1, 1, 1, 0}},     {kInt8, {-1, 0, 2, 0}}, {kUint8, {255, 0, 2, 0}}, {kUint16, {65535, 256, 2, 0}},
      {kInt16, {-1, 256, 2, 0}}, {kInt32, words},        {kInt64, words}};
  for (const auto& [dtype, expected] : cases) {
    std::vector<uint8_t> stored(stored_bytes(dtype, 4));
    narrow(dtype, words.data(), 4, stored.data());
    for (int i = 0; i < 4; ++i) EXPECT_EQ(read_bits(stored, dtype, i), expected[i]) << to_string(dtype);
  }
}

TEST(Sort, MatchesAStableSort) {
  test::check_property([](Trial& trial) {
    const Shape shape{Trial::between(1, 4), Trial::between(0, 300), Trial::between(1, 3)};
    const int64_t count = Trial::between(0, std::min(shape[1], Trial::one_of<int64_t>({4, 300})));
    const bool ascending = Trial::flip();
    const bool is_float = Trial::flip();
    const std::vector<int32_t> integers = trial.integers(shape.count(), -50, 50);
    std::vector<float> floats(integers.begin(), integers.end());
    if (is_float) trial.add_extremes(floats);
    const TensorRef x = is_float ? TensorRef::dense(DType::kFp32, shape, floats.data())
                                 : TensorRef::dense(DType::kInt32, shape, integers.data());
    std::vector<int32_t> indices(shape[0] * count * shape[2]);
    std::vector<Word> values(indices.size());
    for (int64_t line = 0; line < shape[0] * shape[2]; ++line) {
      const auto at = [&](int64_t i, int64_t size) {
        return (line / shape[2] * size + i) * shape[2] + line % shape[2];
      };
      const auto key = [&](int32_t i) {
        return std::isnan(floats[at(i, shape[1])]) ? std::pair{1, 0.0F} : std::pair{0, floats[at(i, shape[1])]};
      };
      std::vector<int32_t> order(shape[1]);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int32_t a, int32_t b) {
        if (key(a) == key(b)) return a < b;
        return ascending ? key(a) < key(b) : key(b) < key(a);
      });
      for (int64_t i = 0; i < count; ++i) {
        indices[at(i, count)] = order[i];
        values[at(i, count)] = x.words()[at(order[i], shape[1])];
      }
    }
    for (int threads = 1; threads <= 3; ++threads) {
      std::vector<int32_t> got_indices(indices.size());
      std::vector<Word> got_values(indices.size());
      sort_along({threads}, x, 1, count, ascending, got_values.data(), got_indices.data());
      require(got_indices == indices && got_values == values, "the order is the same");
    }
  });
}

}  // namespace
}  // namespace milrun::kernels
