#include "kernels/decode.h"

#include <algorithm>

#include "support/op_runner.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using enum DType;
using test::Trial;

/// A constant, and the elements that it stands for.
struct Known {
  ConstantPtr constant;
  std::vector<double> values;
};

Known dense(Trial& trial, DType dtype, const Shape& shape) {
  const int bits = std::min(bits_of(dtype), 8);
  const int low = is_float(dtype) || is_signed_integer(dtype) ? -(1 << (bits - 1)) : 0;
  const std::vector<int32_t> integers = trial.integers(shape.count(), low, low + (1 << bits) - 1);
  const std::vector<double> values(integers.begin(), integers.end());
  return {test::typed(dtype, shape, values), values};
}

Known mask(Trial& trial, const Shape& shape) {
  std::vector<double> bits;
  for (const int32_t draw : trial.integers(shape.count(), 0, Trial::one_of({0, 1, 9, 2000})))
    bits.push_back(draw == 0 ? 1 : 0);
  return {test::typed(kUint1, shape, bits), bits};
}

Known sparse(Trial& trial, DType dtype, const Shape& shape) {
  Known result = mask(trial, shape);
  const Known values = dense(trial, dtype, {std::ranges::count(result.values, 1)});
  auto next = values.values.begin();
  for (double& value : result.values) value = value != 0 ? *next++ : 0;
  return {make_stored({dtype, shape}, Sparse{result.constant, values.constant}), result.values};
}

Known plain_or_sparse(Trial& trial, DType dtype, const Shape& shape) {
  return Trial::between(0, 3) == 0 ? sparse(trial, dtype, shape) : dense(trial, dtype, shape);
}

int64_t any_divisor(int64_t size) {
  int64_t divisor = Trial::one_of({int64_t{1}, size, Trial::between(1, size)});
  while (size % divisor != 0) --divisor;
  return divisor;
}

Shape any_blocks(Shape shape) {
  std::ranges::transform(shape, shape.begin(), any_divisor);
  return shape;
}

int64_t block_of(const Shape& index, const Shape& shape, const Shape& blocks) {
  int64_t block = 0;
  for (int axis = 0; axis < shape.rank(); ++axis)
    block = block * blocks[axis] + index[axis] / (shape[axis] / blocks[axis]);
  return block;
}

Known affine(Trial& trial, const Shape& shape) {
  const DType dtype = Trial::one_of({kInt4, kUint4, kInt8, kUint8, kFp16});
  const Shape blocks = any_blocks(shape);
  Known data = plain_or_sparse(trial, dtype, shape);
  const Known scale = dense(trial, Trial::one_of({kFp16, kFp32}), blocks);
  const Known offset =
      Trial::flip() ? dense(trial, dtype, blocks) : Known{nullptr, std::vector<double>(blocks.count())};
  for (int64_t i = 0; i < shape.count(); ++i) {
    const int64_t block = block_of(unflatten(i, shape), shape, blocks);
    data.values[i] = (data.values[i] - offset.values[block]) * scale.values[block];
  }
  return {make_stored({kFp32, shape}, Affine{data.constant, scale.constant, offset.constant}), data.values};
}

Known palette(Trial& trial, const Shape& shape) {
  const DType index_type = Trial::one_of({kUint1, kUint2, kUint3, kUint4, kUint6, kUint8});
  const int64_t entries = 1 << bits_of(index_type);
  const auto axis = static_cast<int>(Trial::between(0, shape.rank() - 1));
  const int64_t length = Trial::flip() ? 1 : any_divisor(shape[axis]);
  Shape index_shape = shape;
  index_shape[axis] /= length;
  Shape blocks = any_blocks(index_shape);
  while (blocks.count() > 1 && blocks.count() * entries * length > 8000) *std::ranges::max_element(blocks) = 1;
  const Shape table_shape = Shape(blocks).append(Shape{entries, length});
  const Known indices = plain_or_sparse(trial, index_type, index_shape);
  const Known table = Trial::between(0, 3) == 0 ? affine(trial, table_shape)
                                                : dense(trial, Trial::one_of({kInt8, kFp16, kFp32}), table_shape);
  std::vector<double> values;
  for (int64_t i = 0; i < shape.count(); ++i) {
    Shape index = unflatten(i, shape);
    const int64_t component = std::exchange(index[axis], index[axis] / length) % length;
    const auto entry = static_cast<int64_t>(indices.values[offset_of(index, dense_strides(index_shape))]);
    values.push_back(table.values[(block_of(index, index_shape, blocks) * entries + entry) * length + component]);
  }
  return {make_stored({table.constant->dtype, shape}, Palette{indices.constant, table.constant, axis}), values};
}

Known picked(Trial& trial, const Shape& shape) {
  const Known bits = mask(trial, shape);
  const Known source = Trial::flip() ? affine(trial, shape) : dense(trial, kInt8, shape);
  std::vector<double> values;
  std::vector<double> in_place(bits.values.size());
  for (size_t i = 0; i < bits.values.size(); ++i) {
    if (bits.values[i] != 0) values.push_back(in_place[i] = source.values[i]);
  }
  const DType dtype = source.constant->dtype;
  const ConstantPtr constant = make_stored({dtype, {std::ssize(values)}}, Picked{bits.constant, source.constant});
  if (Trial::flip()) return {constant, values};
  return {make_stored({dtype, shape}, Sparse{bits.constant, constant}), in_place};
}

Known summed(Trial& trial, const Shape& shape) {
  Known first = Trial::flip() ? affine(trial, shape) : dense(trial, kFp16, shape);
  const Known second = Trial::between(0, 3) == 0 ? dense(trial, kFp32, shape) : sparse(trial, kFp16, shape);
  std::ranges::transform(first.values, second.values, first.values.begin(), std::plus());
  return {make_stored({kFp32, shape}, Summed{first.constant, second.constant}), first.values};
}

/// The form that has loops of its own: plain indices into tables of fp16, each for some whole rows.
Known fp16_palette(Trial& trial, const Shape& shape) {
  const DType index_type = Trial::one_of({kUint2, kUint4, kUint6, kUint8});
  const int64_t entries = 1 << bits_of(index_type);
  Shape blocks = Shape::filled(shape.rank(), 1);
  blocks[0] = shape[0] <= 6 ? any_divisor(shape[0]) : 1;
  Known indices = dense(trial, index_type, shape);
  const Known table = dense(trial, kFp16, Shape(blocks).append(Shape{entries, 1}));
  for (int64_t i = 0; i < shape.count(); ++i)
    indices.values[i] = table.values[i * blocks[0] / shape.count() * entries + static_cast<int64_t>(indices.values[i])];
  return {make_stored({kFp16, shape}, Palette{indices.constant, table.constant}), indices.values};
}

void check_any_range(FunctionRef<Known(Trial&, const Shape&)> make) {
  test::check_property([&](Trial& trial) {
    Shape shape{Trial::one_of<int64_t>({1, 6, 64, 384, 1024, Trial::between(1, 600)})};
    for (int64_t more = Trial::between(0, 2); more > 0; --more)
      shape.insert(Trial::flip() ? 0 : shape.rank(), Trial::between(1, 4));
    const Known known = make(trial, shape);
    const int64_t first = Trial::flip() ? 0 : Trial::between(0, std::ssize(known.values));
    const int64_t end = Trial::flip() ? std::ssize(known.values) : Trial::between(first, std::ssize(known.values));
    std::vector<double> expected(known.values.begin() + first, known.values.begin() + end);
    expected.push_back(77);
    test::on_every_target([&](const Context& context) {
      if (context.threads > 1) return;
      std::vector<float> got(expected.size(), 77);
      decode_floats(*known.constant, first, end - first, got.data());
      test::require_close(got, expected, 0, 0);
      if (is_float(known.constant->dtype)) return;
      std::vector<int32_t> integers(expected.size(), 77);
      decode(*known.constant, first, end - first, integers.data());
      test::require(std::ranges::equal(integers, expected), "the integers are equal");
    });
  });
}

TEST(Decode, Affine) { check_any_range(&affine); }
TEST(Decode, Palette) { check_any_range(&palette); }
TEST(Decode, Fp16Palette) { check_any_range(&fp16_palette); }
TEST(Decode, Summed) { check_any_range(&summed); }
TEST(Decode, Picked) { check_any_range(&picked); }

TEST(Decode, DenseAndSparse) {
  check_any_range([](Trial& trial, const Shape& shape) {
    const DType dtype = Trial::one_of({kInt4, kUint8, kInt32, kFp16, kFp32, kFp64});
    return Trial::flip() ? sparse(trial, dtype, shape) : dense(trial, dtype, shape);
  });
}

TEST(Decode, WordsAreCopiedOnceAndOnlyIfNeeded) {
  const ConstantPtr words = test::ramp({3});
  EXPECT_EQ(words_of(*words), words->as<Dense>()->bytes.data());
  const ConstantPtr fp16_values = test::typed(kFp16, {2}, {1, -2.5});
  const auto* widened = static_cast<const float*>(words_of(*fp16_values));
  EXPECT_EQ(widened[1], -2.5F);
  EXPECT_EQ(words_of(*fp16_values), widened);
}

}  // namespace
}  // namespace milrun::kernels
