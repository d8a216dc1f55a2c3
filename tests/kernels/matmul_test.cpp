#include "kernels/matmul.h"

#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/half.h"
#include "kernels/decode.h"
#include "kernels/matmul/methods.h"
#include "kernels/matmul/micro_kernels.h"
#include "kernels/prepack.h"
#include "kernels/targets.h"
#include "milrun/memory.h"
#include "support/op_runner.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::require;
using test::Trial;

enum class Form : std::uint8_t { kVariable, kFp32, kFp16, kInt8, kInt4Blocks, kPalette, kSparse, kTernary };

std::vector<double> as_doubles(const auto& values) { return {values.begin(), values.end()}; }

ConstantPtr ternary(Trial& trial, const Shape& shape, const std::vector<int32_t>& indices, int64_t tables_per_row) {
  std::vector<double> tables;
  for (const float scale : trial.normal(shape[0] * tables_per_row, 0.2F))
    tables.insert(tables.end(), {-1 - scale, 0, 1 + scale, 0});
  return make_stored({DType::kFp16, shape},
                     Palette{test::typed(DType::kUint2, shape, as_doubles(indices)),
                             test::typed(DType::kFp16, {shape[0], tables_per_row, 4, 1}, tables)});
}

ConstantPtr stored(Trial& trial, Form form, const Shape& shape) {
  const int64_t count = shape.count();
  const auto integers = [&](DType dtype, const Shape& size, int low, int high) {
    return test::typed(dtype, size, as_doubles(trial.integers(size.count(), low, high)));
  };
  const auto fp16_values = [&](const Shape& size, float deviation) {
    return test::typed(DType::kFp16, size, as_doubles(trial.normal(size.count(), deviation)));
  };
  const TensorType type{DType::kFp16, shape};
  switch (form) {
    case Form::kFp16:
      return fp16_values(shape, 1);
    case Form::kInt8:
      return make_stored(type, Affine{integers(DType::kInt8, shape, -128, 127), fp16_values({shape[0], 1}, 0.01F),
                                      Trial::flip() ? integers(DType::kInt8, {shape[0], 1}, -9, 9) : nullptr});
    case Form::kInt4Blocks: {
      const Shape blocks{
          shape[0], shape[1] % 32 == 0
                        ? std::max<int64_t>(1, shape[1] / Trial::one_of<int64_t>({32, std::max<int64_t>(shape[1], 1)}))
                        : 1};
      if (Trial::flip())
        return make_stored(type, Affine{integers(DType::kInt4, shape, -8, 7), fp16_values(blocks, 0.2F)});
      return make_stored(type, Affine{integers(DType::kUint4, shape, 0, 15), fp16_values(blocks, 0.2F),
                                      integers(DType::kUint4, blocks, 6, 9)});
    }
    case Form::kPalette: {
      const int bits = Trial::one_of({2, 4, 6, 8});
      return make_stored(
          type, Palette{integers(unsigned_dtype(bits).value_or(DType::kUint8), shape, 0, (1 << bits) - 1),
                        fp16_values({Trial::flip() ? 1 : std::max<int64_t>(shape[0], 1), 1, 1 << bits, 1}, 1)});
    }
    case Form::kSparse: {
      std::vector<double> mask = as_doubles(trial.integers(count, 1, Trial::one_of({2, 30})));
      std::ranges::replace_if(mask, [](double draw) { return draw != 1; }, 0);
      return make_stored(
          type, Sparse{test::typed(DType::kUint1, shape, mask), fp16_values({std::ranges::count(mask, 1)}, 1)});
    }
    case Form::kTernary:
      return ternary(trial, shape, trial.integers(count, 0, 3),
                     shape[1] % 128 == 0 && Trial::flip() ? shape[1] / 128 : 1);
    default:
      return make_floats(shape, trial.normal(count));
  }
}

/// One operand of a matmul, with its elements for the reference.
struct TestOperand {
  std::vector<float> values;
  ConstantPtr constant;
  Matrix matrix;

  TestOperand(std::vector<float> elements, int64_t k_size)
      : values(std::move(elements)), matrix(Matrix::row_major(values.data(), k_size)) {}
  explicit TestOperand(const ConstantPtr& weights, bool is_row_major = true)
      : values(weights->shape.count()), constant(weights) {
    decode_floats(*weights, 0, std::ssize(values), values.data());
    matrix = is_row_major ? Matrix::row_major(*weights, 0, weights->shape[1])
                          : Matrix::column_major(*weights, 0, weights->shape[1]);
  }

  double at(int64_t row, int64_t k) const { return values[row * matrix.row_stride + k * matrix.k_stride]; }
};

TestOperand any_operand(Trial& trial, Form form, int64_t channels, int64_t k_size) {
  const bool is_row_major = form == Form::kTernary || Trial::between(0, 2) > 0;
  const Shape shape = is_row_major ? Shape{channels, k_size} : Shape{k_size, channels};
  if (form != Form::kVariable && shape.count() > 0) {
    TestOperand operand(stored(trial, form, shape), is_row_major);
    if (Trial::flip()) allow_prepack(*operand.constant, Prepack::kGemm);
    return operand;
  }
  const int64_t stride = shape[1] + Trial::between(0, 3);
  TestOperand operand(trial.normal(shape[0] * stride), stride);
  if (!is_row_major) operand.matrix = Matrix::column_major(operand.values.data(), stride);
  return operand;
}

/// Holds each result to a share of the product of its two rows' lengths, and checks that the epilogue sees each once.
void check_matmul(Trial& trial, int64_t rows, int64_t columns, int64_t k_size, const TestOperand& left,
                  const TestOperand& right, Arithmetic arithmetic) {
  const std::vector<float> row_bias = trial.normal(Trial::between(0, 3) == 0 ? rows : 0);
  const std::vector<float> column_bias = trial.normal(Trial::flip() ? columns : 0);
  const int64_t stride = columns + Trial::between(0, 2);
  constexpr float kUntouched = 12345;
  std::vector<double> expected(rows * stride, kUntouched);
  std::vector<double> allowed(rows * stride);
  for (int64_t i = 0; i < rows * columns; ++i) {
    double sum =
        (row_bias.empty() ? 0.0 : row_bias[i / columns]) + (column_bias.empty() ? 0.0 : column_bias[i % columns]);
    double squares[2] = {1, 1};
    for (int64_t k = 0; k < k_size; ++k) {
      const double a = left.at(i / columns, k);
      const double b = right.at(i % columns, k);
      sum += a * b;
      squares[0] += a * a;
      squares[1] += b * b;
    }
    expected[i / columns * stride + i % columns] = sum;
    allowed[i / columns * stride + i % columns] =
        std::sqrt(squares[0] * squares[1]) * (arithmetic == Arithmetic::kFp32     ? 2e-6
                                              : arithmetic == Arithmetic::kAsFp16 ? 3e-4
                                                                                  : 1e-2);
  }
  std::vector<float> one_thread;
  test::on_every_target([&](const Context& context) {
    std::vector<float> out(expected.size(), kUntouched);
    std::vector<float> finished(out);
    const auto copy_tile = [&](const Tile& tile) {
      for (int64_t i = tile.row; i < tile.row + tile.rows; ++i)
        std::copy_n(&out[i * stride + tile.column], tile.columns, &finished[i * stride + tile.column]);
    };
    const TileCallback epilogue(copy_tile);
    matmul({context.threads, arithmetic}, {.m = rows,
                                           .n = columns,
                                           .k = k_size,
                                           .a = left.matrix,
                                           .b = right.matrix,
                                           .out = out.data(),
                                           .out_stride = stride,
                                           .row_bias = row_bias.empty() ? nullptr : row_bias.data(),
                                           .column_bias = column_bias.empty() ? nullptr : column_bias.data(),
                                           .epilogue = &epilogue});
    if (context.threads == 1) {
      one_thread = out;
      for (size_t i = 0; i < out.size(); ++i) test::require_close({&out[i], 1}, {&expected[i], 1}, 0, allowed[i]);
    }
    require(std::isinf(test::snr_db(out, one_thread)) && test::snr_db(out, one_thread) > 0,
            "the thread count changes nothing");
    require(test::snr_db(finished, out) > 1000, "every tile is finished");
  });
}

Form any_form() { return static_cast<Form>(Trial::between(0, static_cast<int>(Form::kTernary))); }

std::string_view method_for(Arithmetic arithmetic, int64_t m, const ConstantPtr& weights) {
  const int64_t k = weights->shape[1];
  return to_string(choose_method(arithmetic, {.m = m,
                                              .n = weights->shape[0],
                                              .k = k,
                                              .a = Matrix::row_major(nullptr, k),
                                              .b = Matrix::row_major(*weights, 0, k)}));
}

TEST(Matmul, TheMethodFollowsTheSizesTheStoredFormAndTheArithmetic) {
  using enum Arithmetic;
  if (micro_kernels().int16.gemm == nullptr) GTEST_SKIP() << "this CPU has no vector instructions";
  Trial trial(7);
  const Shape shape{128, 128};
  const auto fp16 = [&](const Shape& size, const auto& values) {
    return test::typed(DType::kFp16, size, as_doubles(values));
  };
  const ConstantPtr dense = fp16(shape, trial.normal(shape.count()));
  EXPECT_EQ(method_for(kAsFp16, 4, dense), "gemv");
  EXPECT_EQ(method_for(kAsFp16, 5, dense), "gemm-int16");
  EXPECT_EQ(method_for(kFp32, 5, dense), "gemm-fp32");
  EXPECT_EQ(method_for(kAsInt8, 5, dense), micro_kernels().int8.gemm != nullptr ? "gemm-int8" : "gemm-int16");
  EXPECT_EQ(method_for(kAsFp16, 5, fp16({7, 128}, trial.normal(7 * shape[1]))), "gemm-fp32");
  EXPECT_EQ(method_for(kAsFp16, 5, fp16(shape, std::vector(shape.count(), 0.3))), "gemm-fp32") << "none is negative";

  const ConstantPtr signs = ternary(trial, shape, trial.integers(shape.count(), 0, 3), 1);
  EXPECT_EQ(method_for(kAsFp16, 5, signs), "ternary-lut");
  EXPECT_EQ(method_for(kFp32, 5, signs), "gemm-fp32");

  std::vector<double> mask(shape.count());
  mask[9] = 1;
  const TensorType type{DType::kFp16, shape};
  const ConstantPtr sparse =
      make_stored(type, Sparse{test::typed(DType::kUint1, shape, mask), fp16({1}, std::array{2})});
  EXPECT_EQ(method_for(kFp32, 5, sparse), "sparse");

  const ConstantPtr int4 =
      make_stored(type, Affine{test::typed(DType::kInt4, shape, mask), fp16({1, 1}, std::array{2})});
  EXPECT_EQ(method_for(kAsFp16, 1, int4), "gemv-affine");
  if (gemv_int4_bytes(*int4) == 0) return;
  allow_prepack(*int4, Prepack::kInt4Gemv);
  EXPECT_EQ(method_for(kAsFp16, 1, int4), "gemv-int4");
  EXPECT_EQ(method_for(kFp32, 1, int4), "gemv");
}

TEST(Matmul, RunsTheMethodThatItIsGiven) {
  if (micro_kernels().int16.gemm == nullptr) GTEST_SKIP() << "this CPU has no vector instructions";
  constexpr int64_t kSize = 64;
  Trial trial(8);
  const TestOperand x(trial.normal(kSize * kSize), kSize);
  const TestOperand weights(test::typed(DType::kFp16, {kSize, kSize}, as_doubles(trial.normal(kSize * kSize))));
  const auto result = [&](Arithmetic arithmetic, std::optional<MatmulMethod> method) {
    std::vector<float> out(kSize * kSize);
    matmul({1, arithmetic}, {.m = kSize,
                             .n = kSize,
                             .k = kSize,
                             .a = x.matrix,
                             .b = weights.matrix,
                             .out = out.data(),
                             .out_stride = kSize,
                             .method = method});
    return out;
  };
  const std::vector<float> exact = result(Arithmetic::kFp32, {});
  EXPECT_EQ(result(Arithmetic::kAsFp16, MatmulMethod::kGemmFp32), exact);
  EXPECT_NE(result(Arithmetic::kAsFp16, MatmulMethod::kGemmInt16), exact);
  EXPECT_EQ(result(Arithmetic::kAsFp16, MatmulMethod::kGemmInt16), result(Arithmetic::kAsFp16, {}));
  EXPECT_THROW(result(Arithmetic::kAsFp16, MatmulMethod::kGemv), Error);
}

TEST(Matmul, MatchesDoublePrecisionInEveryFormAndLayout) {
  test::check_property([](Trial& trial) {
    const int64_t rows = Trial::between(0, Trial::one_of({4, 20, 70}));
    const int64_t columns = Trial::between(0, Trial::one_of({4, 20, 70}));
    const int64_t k_size = Trial::flip() ? 64 * Trial::between(1, 3) : Trial::between(0, Trial::one_of({9, 70, 300}));
    TestOperand left = any_operand(trial, Trial::between(0, 3) == 0 ? any_form() : Form::kVariable, rows, k_size);
    const TestOperand right = any_operand(trial, any_form(), columns, k_size);
    if (!left.constant) trial.add_extremes(left.values);
    check_matmul(trial, rows, columns, k_size, left, right, Arithmetic::kFp32);
  });
}

TEST(Matmul, IntegerKernelsMatchDoublePrecision) {
  test::check_property([](Trial& trial) {
    const Form form = static_cast<Form>(Trial::between(1, static_cast<int>(Form::kTernary)));
    const int64_t few = Trial::between(1, Trial::one_of({4, 20}));
    const int64_t many = form == Form::kTernary ? Trial::between(128, 140) : Trial::between(48, 60);
    const int64_t k_size = form == Form::kTernary ? 128 * Trial::between(1, 2)
                           : Trial::flip()        ? 32 * Trial::between(2, 10)
                                                  : Trial::between(48, Trial::one_of({300, 1100}));
    TestOperand activations = any_operand(trial, Form::kVariable, few, k_size);
    const TestOperand weights = any_operand(trial, form, many, k_size);
    if (Trial::flip()) trial.add_extremes(activations.values);
    const Arithmetic arithmetic = Trial::one_of({Arithmetic::kAsFp16, Arithmetic::kAsFp16, Arithmetic::kAsInt8});
    if (Trial::between(0, 2) == 0) {
      check_matmul(trial, many, few, k_size, weights, activations, arithmetic);
    } else {
      check_matmul(trial, few, many, k_size, activations, weights, arithmetic);
    }
  });
}

/// A timeout or a lack of memory may end the first matmul of a weight, which is the one that fills its caches.
TEST(Matmul, OneThatIsStoppedLeavesNothingHalfMade) {
  int left = 4 * static_cast<int>(Form::kTernary);
  test::check_property([&](Trial& trial) {
    if (left-- <= 0) return;
    constexpr int64_t kChannels = 130;
    constexpr int64_t kColumns = 128;
    const int64_t rows = left % 4 == 0 ? 1 : 5;
    const TestOperand activations(trial.normal(rows * kColumns), kColumns);
    const TestOperand weights(stored(trial, static_cast<Form>(1 + left / 4), {kChannels, kColumns}));
    if (left % 4 == 1) allow_prepack(*weights.constant, Prepack::kGemm);
    if (gemv_int4_bytes(*weights.constant) > 0) allow_prepack(*weights.constant, Prepack::kInt4Gemv);
    std::vector<float> out(rows * kChannels);
    const auto stop = [](const Tile& /*tile*/) { fail("stopped"); };
    const TileCallback epilogue(stop);
    test::on_every_target([&](const Context& /*context*/) {
      for (const size_t limit : {1, 0}) {
        set_max_memory(limit);
        EXPECT_THROW(matmul({1, Arithmetic::kAsFp16}, {.m = rows,
                                                       .n = kChannels,
                                                       .k = kColumns,
                                                       .a = activations.matrix,
                                                       .b = weights.matrix,
                                                       .out = out.data(),
                                                       .out_stride = kChannels,
                                                       .epilogue = &epilogue}),
                     Error);
      }
    });
    check_matmul(trial, rows, kChannels, kColumns, activations, weights, Arithmetic::kAsFp16);
  });
}

TEST(Matmul, TernaryWeightsOfManyChannelsAndBlocksMatchDoublePrecision) {
  int left = 4;  // The reference is too slow for more trials.
  test::check_property([&](Trial& trial) {
    if (left-- <= 0) return;
    const int64_t rows = 5 + left;
    const int64_t channels = left % 2 == 0 ? 1152 : 1030;
    const int64_t k_size = 1280;
    const TestOperand weights(
        ternary(trial, {channels, k_size}, trial.integers(channels * k_size, 0, 3), left < 2 ? 10 : 2));
    check_matmul(trial, rows, channels, k_size, any_operand(trial, Form::kVariable, rows, k_size), weights,
                 left == 1 ? Arithmetic::kAsInt8 : Arithmetic::kAsFp16);
  });
}

TEST(Matmul, FewRowsMatchDoublePrecisionForAnyBlockOfScales) {
  test::check_property([](Trial& trial) {
    const int64_t block = Trial::one_of({8, 24, 32, 128});
    const int64_t k_size = round_up(Trial::between(128, 600), block);
    const Shape shape{Trial::between(5, Trial::one_of({22, 22, 140})), k_size};
    const Shape blocks{Trial::one_of<int64_t>({1, shape[0], shape[0]}), k_size / block};
    const DType dtype = Trial::one_of({DType::kInt4, DType::kUint4, DType::kInt8, DType::kUint8});
    const int low = is_signed_integer(dtype) ? -(1 << (bits_of(dtype) - 1)) : 0;
    const auto integers = [&](const Shape& size) {
      return test::typed(dtype, size, as_doubles(trial.integers(size.count(), low, low + (1 << bits_of(dtype)) - 1)));
    };
    const TestOperand weights(make_stored(
        {DType::kFp16, shape},
        Affine{integers(shape), test::typed(DType::kFp16, blocks, as_doubles(trial.normal(blocks.count(), 0.1F))),
               Trial::flip() ? integers(blocks) : nullptr}));
    if (gemv_int4_bytes(*weights.constant) > 0 && Trial::between(0, 3) > 0)
      allow_prepack(*weights.constant, Prepack::kInt4Gemv);
    const int64_t rows = Trial::between(1, 2);
    TestOperand activations(trial.normal(rows * k_size), k_size);
    if (Trial::flip()) trial.add_extremes(activations.values);
    if (Trial::between(0, 2) == 0) {
      check_matmul(trial, shape[0], rows, k_size, weights, activations, Arithmetic::kAsFp16);
    } else {
      check_matmul(trial, rows, shape[0], k_size, activations, weights, Arithmetic::kAsFp16);
    }
  });
}

TEST(Matmul, TheInt4GemvDeclinesAHugeChannelThatMeetsZeros) {
  constexpr int64_t kChannels = 40;
  constexpr int64_t kColumns = 128;
  Trial trial(6);
  std::vector<int32_t> integers = trial.integers(kChannels * kColumns, -8, 7);
  for (int64_t j = 0; j < kChannels; ++j) integers[j * kColumns + 3] = 0;
  for (const int64_t target : available_targets()) {
    force_target(target);
    const TestOperand weights(make_stored({DType::kFp16, {kChannels, kColumns}},
                                          Affine{test::typed(DType::kInt4, {kChannels, kColumns}, as_doubles(integers)),
                                                 test::typed(DType::kFp16, {1, 1}, {0.3})}));
    if (gemv_int4_bytes(*weights.constant) == 0) continue;
    allow_prepack(*weights.constant, Prepack::kInt4Gemv);
    std::vector<float> x = trial.normal(kColumns);
    std::vector<float> exact(kChannels);
    std::vector<float> out(kChannels);
    Matmul problem{.m = 1,
                   .n = kChannels,
                   .k = kColumns,
                   .a = Matrix::row_major(x.data(), kColumns),
                   .b = weights.matrix,
                   .out = exact.data(),
                   .out_stride = kChannels};
    matmul({}, problem);
    problem.out = out.data();
    const Context quantizing{1, Arithmetic::kAsFp16};
    EXPECT_TRUE(gemv_int4(quantizing, Gemv(problem)));
    EXPECT_GT(test::snr_db(out, exact), 85);
    x[3] = 1000;
    EXPECT_FALSE(gemv_int4(quantizing, Gemv(problem)));
    matmul(quantizing, problem);
    EXPECT_GT(test::snr_db(out, exact), 75);
  }
  force_target(0);
}

/// The accuracy of a method, less that of fp16 inputs and results, with four huge channels whose weights get a factor.
double margin_over_fp16(bool is_ternary, float weight_factor, bool (*method)(const Context&, const Matmul&)) {
  constexpr int64_t kRows = 24;
  constexpr int64_t kChannels = 128;
  constexpr int64_t kColumns = 512;
  Trial trial(3);
  std::vector<float> x = trial.normal(kRows * kColumns);
  std::vector<float> w = trial.normal(kChannels * kColumns, 0.05F);
  std::vector<int32_t> indices = trial.integers(kChannels * kColumns, 0, 2);
  for (const int64_t channel : {5, 6, 200, 411}) {
    for (int64_t i = 0; i < kRows; ++i) x[i * kColumns + channel] *= 1000;
    for (int64_t j = 0; j < kChannels && weight_factor != 1; ++j) {
      w[j * kColumns + channel] *= weight_factor;
      indices[j * kColumns + channel] = 1;
    }
  }
  std::fill_n(x.begin(), kColumns, 0.0F);
  const TestOperand weights(is_ternary ? ternary(trial, {kChannels, kColumns}, indices, kColumns / 128)
                                       : test::typed(DType::kFp16, {kChannels, kColumns}, as_doubles(w)));
  std::vector<float> exact(kRows * kChannels);
  std::vector<float> fp16(exact.size());
  for (int64_t i = 0; i < kRows * kChannels; ++i) {
    double sums[2] = {};
    for (int64_t k = 0; k < kColumns; ++k) {
      sums[0] += x[i / kChannels * kColumns + k] * weights.at(i % kChannels, k);
      sums[1] += round_to_half(x[i / kChannels * kColumns + k]) * weights.at(i % kChannels, k);
    }
    exact[i] = static_cast<float>(sums[0]);
    fp16[i] = round_to_half(static_cast<float>(sums[1]));
  }
  std::vector<float> out(exact.size(), 1);
  EXPECT_TRUE(method({2, Arithmetic::kAsFp16}, {.m = kRows,
                                                .n = kChannels,
                                                .k = kColumns,
                                                .a = Matrix::row_major(x.data(), kColumns),
                                                .b = weights.matrix,
                                                .out = out.data(),
                                                .out_stride = kChannels}));
  EXPECT_EQ(std::count(out.begin(), out.begin() + kChannels, 0.0F), kChannels) << "a row of zeros gives zeros";
  return test::snr_db(out, exact) - test::snr_db(fp16, exact);
}

TEST(Matmul, HugeChannelsCostNoMoreThanInFp16) {
  for (const float weight_factor : {1.0F, 0.001F}) {
    EXPECT_GT(margin_over_fp16(false, weight_factor, gemm_quantized), -3) << weight_factor;
    EXPECT_GT(margin_over_fp16(true, weight_factor, gemm_ternary_lut), -3) << weight_factor;
  }
}

TEST(Matmul, TheTernaryLutDeclinesWhatWouldDrownTheOtherChannels) {
  constexpr int64_t kChannels = 1024;
  constexpr int64_t kColumns = 256;
  Trial trial(4);
  std::vector<float> x = trial.normal(8 * kColumns);
  std::vector<int32_t> indices = trial.integers(kChannels * kColumns, 0, 2);
  for (int64_t j = 0; j < kChannels; ++j) indices[j * kColumns] = j == 0 ? 2 : 1;
  const TestOperand weights(ternary(trial, {kChannels, kColumns}, indices, 1));
  std::vector<float> out(8 * kChannels);
  const Matmul problem{.m = 8,
                       .n = kChannels,
                       .k = kColumns,
                       .a = Matrix::row_major(x.data(), kColumns),
                       .b = weights.matrix,
                       .out = out.data(),
                       .out_stride = kChannels};
  EXPECT_TRUE(gemm_ternary_lut({}, problem));
  x[0] = 1000;
  EXPECT_FALSE(gemm_ternary_lut({}, problem));
}

TEST(Matmul, NoIntegerSumOverflowsWhenBothRowsPointTheSameWay) {
  constexpr int64_t kSize = 256;
  Trial trial(5);
  const TestOperand x(std::vector<float>(8 * kSize, 3), kSize);
  const TestOperand weights(ternary(trial, {kSize, kSize}, std::vector<int32_t>(kSize * kSize, 2), 1));
  for (const auto method : {gemm_quantized, gemm_ternary_lut}) {
    std::vector<float> out(8 * kSize);
    ASSERT_TRUE(method(
        {},
        {.m = 8, .n = kSize, .k = kSize, .a = x.matrix, .b = weights.matrix, .out = out.data(), .out_stride = kSize}));
    for (int64_t j = 0; j < kSize; ++j) EXPECT_NEAR(out[j], 3 * kSize * weights.at(j, 0), 1);
  }
}

}  // namespace
}  // namespace milrun::kernels
