#include "kernels/matmul.h"

#include <cmath>
#include <limits>

#include "core/error.h"
#include "core/half.h"
#include "kernels/decode.h"
#include "kernels/matmul/interleaved.h"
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

ConstantPtr ternary(Trial& trial, const Shape& shape, const std::vector<int32_t>& indices, int64_t tables_per_line) {
  std::vector<double> tables;
  for (const float scale : trial.normal(shape[0] * tables_per_line, 0.2F))
    tables.insert(tables.end(), {-1 - scale, 0, 1 + scale, 0});
  return make_stored({DType::kFp16, shape},
                     Palette{test::typed(DType::kUint2, shape, as_doubles(indices)),
                             test::typed(DType::kFp16, {shape[0], tables_per_line, 4, 1}, tables)});
}

ConstantPtr stored(Trial& trial, Form form, const Shape& shape) {
  const int64_t count = shape.count();
  const auto integers = [&](DType dtype, const Shape& size, int low, int high) {
    return test::typed(dtype, size, as_doubles(trial.integers(size.count(), low, high)));
  };
  const auto halves = [&](const Shape& size, float deviation) {
    return test::typed(DType::kFp16, size, as_doubles(trial.normal(size.count(), deviation)));
  };
  const TensorType type{DType::kFp16, shape};
  switch (form) {
    case Form::kFp16:
      return halves(shape, 1);
    case Form::kInt8:
      return make_stored(type, Affine{integers(DType::kInt8, shape, -128, 127), halves({shape[0], 1}, 0.01F),
                                      Trial::flip() ? integers(DType::kInt8, {shape[0], 1}, -9, 9) : nullptr});
    case Form::kInt4Blocks: {
      const Shape blocks{
          shape[0], shape[1] % 32 == 0
                        ? std::max<int64_t>(1, shape[1] / Trial::one_of<int64_t>({32, std::max<int64_t>(shape[1], 1)}))
                        : 1};
      if (Trial::flip()) return make_stored(type, Affine{integers(DType::kInt4, shape, -8, 7), halves(blocks, 0.2F)});
      return make_stored(type, Affine{integers(DType::kUint4, shape, 0, 15), halves(blocks, 0.2F),
                                      integers(DType::kUint4, blocks, 6, 9)});
    }
    case Form::kPalette: {
      const int bits = Trial::one_of({2, 4, 6, 8});
      return make_stored(type,
                         Palette{integers(unsigned_dtype(bits).value_or(DType::kUint8), shape, 0, (1 << bits) - 1),
                                 halves({Trial::flip() ? 1 : std::max<int64_t>(shape[0], 1), 1, 1 << bits, 1}, 1)});
    }
    case Form::kSparse: {
      std::vector<double> mask = as_doubles(trial.integers(count, 1, Trial::one_of({2, 30})));
      std::ranges::replace_if(mask, [](double draw) { return draw != 1; }, 0);
      return make_stored(type,
                         Sparse{test::typed(DType::kUint1, shape, mask), halves({std::ranges::count(mask, 1)}, 1)});
    }
    case Form::kTernary:
      return ternary(trial, shape, trial.integers(count, 0, 3),
                     shape[1] % 128 == 0 && Trial::flip() ? shape[1] / 128 : 1);
    default:
      return make_floats(shape, trial.normal(count));
  }
}

/// One side of a product, with its elements for the reference.
struct Factor {
  std::vector<float> values;
  ConstantPtr constant;
  Matrix matrix;

  Factor(std::vector<float> elements, int64_t depth)
      : values(std::move(elements)), matrix(Matrix::row_major(values.data(), depth)) {}
  explicit Factor(const ConstantPtr& weights, bool is_row_major = true)
      : values(weights->shape.count()), constant(weights) {
    decode_floats(*weights, 0, std::ssize(values), values.data());
    matrix = is_row_major ? Matrix::row_major(*weights, 0, weights->shape[1])
                          : Matrix::column_major(*weights, 0, weights->shape[1]);
  }

  double at(int64_t line, int64_t k) const { return values[line * matrix.row_stride + k * matrix.k_stride]; }
};

Factor any_factor(Trial& trial, Form form, int64_t lines, int64_t depth) {
  const bool is_row_major = form == Form::kTernary || Trial::between(0, 2) > 0;
  const Shape shape = is_row_major ? Shape{lines, depth} : Shape{depth, lines};
  if (form != Form::kVariable && shape.count() > 0) {
    Factor factor(stored(trial, form, shape), is_row_major);
    if (Trial::flip()) allow_prepack(*factor.constant, Prepack::kGemm);
    return factor;
  }
  const int64_t stride = shape[1] + Trial::between(0, 3);
  Factor factor(trial.normal(shape[0] * stride), stride);
  if (!is_row_major) factor.matrix = Matrix::column_major(factor.values.data(), stride);
  return factor;
}

/// Holds each result to a share of the product of its two lines' lengths, and checks that `finish` sees each once.
void check_product(Trial& trial, int64_t rows, int64_t columns, int64_t depth, const Factor& left, const Factor& right,
                   Arithmetic arithmetic) {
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
    for (int64_t k = 0; k < depth; ++k) {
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
    const TileCallback finish(copy_tile);
    matmul({context.threads, arithmetic},
           {rows, columns, depth, left.matrix, right.matrix, out.data(), stride,
            row_bias.empty() ? nullptr : row_bias.data(), column_bias.empty() ? nullptr : column_bias.data(), &finish});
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

TEST(Multiply, TheMethodFollowsTheSizesTheStoredFormAndTheArithmetic) {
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
  EXPECT_EQ(method_for(kAsFp16, 5, fp16({47, 128}, trial.normal(47 * shape[1]))), "gemm-fp32");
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
  if (interleaved_bytes(*int4) == 0) return;
  allow_prepack(*int4, Prepack::kInt4Gemv);
  EXPECT_EQ(method_for(kAsFp16, 1, int4), "gemv-int4");
  EXPECT_EQ(method_for(kFp32, 1, int4), "gemv");
}

TEST(Multiply, RunsTheMethodThatItIsGiven) {
  if (micro_kernels().int16.gemm == nullptr) GTEST_SKIP() << "this CPU has no vector instructions";
  constexpr int64_t kSize = 64;
  Trial trial(8);
  const Factor x(trial.normal(kSize * kSize), kSize);
  const Factor weights(test::typed(DType::kFp16, {kSize, kSize}, as_doubles(trial.normal(kSize * kSize))));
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
}

TEST(Multiply, MatchesDoublePrecisionInEveryFormAndLayout) {
  test::check_property([](Trial& trial) {
    const int64_t rows = Trial::between(0, Trial::one_of({4, 20, 70}));
    const int64_t columns = Trial::between(0, Trial::one_of({4, 20, 70}));
    const int64_t depth = Trial::flip() ? 64 * Trial::between(1, 3) : Trial::between(0, Trial::one_of({9, 70, 300}));
    Factor left = any_factor(trial, Trial::between(0, 3) == 0 ? any_form() : Form::kVariable, rows, depth);
    const Factor right = any_factor(trial, any_form(), columns, depth);
    if (!left.constant) trial.add_extremes(left.values);
    check_product(trial, rows, columns, depth, left, right, Arithmetic::kFp32);
  });
}

TEST(Multiply, IntegerKernelsMatchDoublePrecision) {
  test::check_property([](Trial& trial) {
    const Form form = static_cast<Form>(Trial::between(1, static_cast<int>(Form::kTernary)));
    const int64_t few = Trial::between(1, Trial::one_of({4, 20}));
    const int64_t many = form == Form::kTernary ? Trial::between(128, 140) : Trial::between(48, 60);
    const int64_t depth = form == Form::kTernary ? 128 * Trial::between(1, 2)
                          : Trial::flip()        ? 32 * Trial::between(2, 10)
                                                 : Trial::between(48, Trial::one_of({300, 1100}));
    Factor activations = any_factor(trial, Form::kVariable, few, depth);
    const Factor weights = any_factor(trial, form, many, depth);
    if (Trial::flip()) trial.add_extremes(activations.values);
    const Arithmetic arithmetic = Trial::one_of({Arithmetic::kAsFp16, Arithmetic::kAsFp16, Arithmetic::kAsInt8});
    if (Trial::between(0, 2) == 0) {
      check_product(trial, many, few, depth, weights, activations, arithmetic);
    } else {
      check_product(trial, few, many, depth, activations, weights, arithmetic);
    }
  });
}

/// A timeout or a lack of memory may end the first product of a weight, which is the one that fills its caches.
TEST(Multiply, AProductThatIsStoppedLeavesNothingHalfMade) {
  int left = 4 * static_cast<int>(Form::kTernary);
  test::check_property([&](Trial& trial) {
    if (left-- <= 0) return;
    constexpr int64_t kLines = 130;
    constexpr int64_t kDepth = 128;
    const int64_t rows = left % 4 == 0 ? 1 : 5;
    const Factor activations(trial.normal(rows * kDepth), kDepth);
    const Factor weights(stored(trial, static_cast<Form>(1 + left / 4), {kLines, kDepth}));
    if (left % 4 == 1) allow_prepack(*weights.constant, Prepack::kGemm);
    if (interleaved_bytes(*weights.constant) > 0) allow_prepack(*weights.constant, Prepack::kInt4Gemv);
    std::vector<float> out(rows * kLines);
    const auto stop = [](const Tile& /*tile*/) { fail("stopped"); };
    const TileCallback finish(stop);
    test::on_every_target([&](const Context& /*context*/) {
      for (const size_t limit : {1, 0}) {
        set_max_memory(limit);
        EXPECT_THROW(matmul({1, Arithmetic::kAsFp16}, {rows, kLines, kDepth, activations.matrix, weights.matrix,
                                                       out.data(), kLines, nullptr, nullptr, &finish}),
                     Error);
      }
    });
    check_product(trial, rows, kLines, kDepth, activations, weights, Arithmetic::kAsFp16);
  });
}

TEST(Multiply, TernaryWeightsOfManyLinesAndBlocksMatchDoublePrecision) {
  int left = 4;  // The reference is too slow for more trials.
  test::check_property([&](Trial& trial) {
    if (left-- <= 0) return;
    const int64_t rows = 5 + left;
    const int64_t lines = left % 2 == 0 ? 1152 : 1030;
    const int64_t depth = 1280;
    const Factor weights(ternary(trial, {lines, depth}, trial.integers(lines * depth, 0, 3), left < 2 ? 10 : 2));
    check_product(trial, rows, lines, depth, any_factor(trial, Form::kVariable, rows, depth), weights,
                  left == 1 ? Arithmetic::kAsInt8 : Arithmetic::kAsFp16);
  });
}

TEST(Multiply, FewRowsMatchDoublePrecisionForAnyBlockOfScales) {
  test::check_property([](Trial& trial) {
    const int64_t block = Trial::one_of({8, 24, 32, 128});
    const int64_t depth = round_up(Trial::between(128, 600), block);
    const Shape shape{Trial::between(5, Trial::one_of({22, 22, 140})), depth};
    const Shape blocks{Trial::one_of<int64_t>({1, shape[0], shape[0]}), depth / block};
    const DType dtype = Trial::one_of({DType::kInt4, DType::kUint4, DType::kInt8, DType::kUint8});
    const int low = is_signed_integer(dtype) ? -(1 << (bits_of(dtype) - 1)) : 0;
    const auto integers = [&](const Shape& size) {
      return test::typed(dtype, size, as_doubles(trial.integers(size.count(), low, low + (1 << bits_of(dtype)) - 1)));
    };
    const Factor weights(make_stored(
        {DType::kFp16, shape},
        Affine{integers(shape), test::typed(DType::kFp16, blocks, as_doubles(trial.normal(blocks.count(), 0.1F))),
               Trial::flip() ? integers(blocks) : nullptr}));
    if (interleaved_bytes(*weights.constant) > 0 && Trial::between(0, 3) > 0)
      allow_prepack(*weights.constant, Prepack::kInt4Gemv);
    const int64_t rows = Trial::between(1, 2);
    Factor activations(trial.normal(rows * depth), depth);
    if (Trial::flip()) trial.add_extremes(activations.values);
    if (Trial::between(0, 2) == 0) {
      check_product(trial, shape[0], rows, depth, weights, activations, Arithmetic::kAsFp16);
    } else {
      check_product(trial, rows, shape[0], depth, activations, weights, Arithmetic::kAsFp16);
    }
  });
}

TEST(Multiply, InterleavedWeightsDeclineAHugeChannelThatMeetsZeros) {
  constexpr int64_t kLines = 40;
  constexpr int64_t kDepth = 128;
  Trial trial(6);
  std::vector<int32_t> integers = trial.integers(kLines * kDepth, -8, 7);
  for (int64_t j = 0; j < kLines; ++j) integers[j * kDepth + 3] = 0;
  for (const int64_t target : available_targets()) {
    force_target(target);
    const Factor weights(make_stored({DType::kFp16, {kLines, kDepth}},
                                     Affine{test::typed(DType::kInt4, {kLines, kDepth}, as_doubles(integers)),
                                            test::typed(DType::kFp16, {1, 1}, {0.3})}));
    if (interleaved_bytes(*weights.constant) == 0) continue;
    allow_prepack(*weights.constant, Prepack::kInt4Gemv);
    std::vector<float> x = trial.normal(kDepth);
    std::vector<float> exact(kLines);
    std::vector<float> out(kLines);
    Matmul problem{1, kLines, kDepth, Matrix::row_major(x.data(), kDepth), weights.matrix, exact.data(), kLines};
    matmul({}, problem);
    problem.out = out.data();
    const Context rounding{1, Arithmetic::kAsFp16};
    EXPECT_TRUE(gemv_int4(rounding, Gemv(problem)));
    EXPECT_GT(test::snr_db(out, exact), 85);
    x[3] = 1000;
    EXPECT_FALSE(gemv_int4(rounding, Gemv(problem)));
    matmul(rounding, problem);
    EXPECT_GT(test::snr_db(out, exact), 75);
  }
  force_target(0);
}

/// The accuracy of a method, less that of fp16 inputs and results, with four huge channels whose weights get a factor.
double margin_over_fp16(bool is_ternary, float weight_factor, bool (*method)(const Context&, const Matmul&)) {
  constexpr int64_t kRows = 24;
  constexpr int64_t kLines = 128;
  constexpr int64_t kDepth = 512;
  Trial trial(3);
  std::vector<float> x = trial.normal(kRows * kDepth);
  std::vector<float> w = trial.normal(kLines * kDepth, 0.05F);
  std::vector<int32_t> indices = trial.integers(kLines * kDepth, 0, 2);
  for (const int64_t channel : {5, 6, 200, 411}) {
    for (int64_t i = 0; i < kRows; ++i) x[i * kDepth + channel] *= 1000;
    for (int64_t j = 0; j < kLines && weight_factor != 1; ++j) {
      w[j * kDepth + channel] *= weight_factor;
      indices[j * kDepth + channel] = 1;
    }
  }
  std::fill_n(x.begin(), kDepth, 0.0F);
  const Factor weights(is_ternary ? ternary(trial, {kLines, kDepth}, indices, kDepth / 128)
                                  : test::typed(DType::kFp16, {kLines, kDepth}, as_doubles(w)));
  std::vector<float> exact(kRows * kLines);
  std::vector<float> fp16(exact.size());
  for (int64_t i = 0; i < kRows * kLines; ++i) {
    double sums[2] = {};
    for (int64_t k = 0; k < kDepth; ++k) {
      sums[0] += x[i / kLines * kDepth + k] * weights.at(i % kLines, k);
      sums[1] += round_to_half(x[i / kLines * kDepth + k]) * weights.at(i % kLines, k);
    }
    exact[i] = static_cast<float>(sums[0]);
    fp16[i] = round_to_half(static_cast<float>(sums[1]));
  }
  std::vector<float> out(exact.size(), 1);
  EXPECT_TRUE(method({2, Arithmetic::kAsFp16},
                     {kRows, kLines, kDepth, Matrix::row_major(x.data(), kDepth), weights.matrix, out.data(), kLines}));
  EXPECT_EQ(std::count(out.begin(), out.begin() + kLines, 0.0F), kLines) << "a row of zeros gives zeros";
  return test::snr_db(out, exact) - test::snr_db(fp16, exact);
}

TEST(Multiply, HugeChannelsCostNoMoreThanInFp16) {
  for (const float weight_factor : {1.0F, 0.001F}) {
    EXPECT_GT(margin_over_fp16(false, weight_factor, gemm_quantized), -3) << weight_factor;
    EXPECT_GT(margin_over_fp16(true, weight_factor, gemm_ternary_lut), -3) << weight_factor;
  }
}

TEST(Multiply, SumTablesDeclineWhatWouldDrownTheOtherChannels) {
  constexpr int64_t kLines = 1024;
  constexpr int64_t kDepth = 256;
  Trial trial(4);
  std::vector<float> x = trial.normal(8 * kDepth);
  std::vector<int32_t> indices = trial.integers(kLines * kDepth, 0, 2);
  for (int64_t j = 0; j < kLines; ++j) indices[j * kDepth] = j == 0 ? 2 : 1;
  const Factor weights(ternary(trial, {kLines, kDepth}, indices, 1));
  std::vector<float> out(8 * kLines);
  const Matmul problem{8, kLines, kDepth, Matrix::row_major(x.data(), kDepth), weights.matrix, out.data(), kLines};
  EXPECT_TRUE(gemm_ternary_lut({}, problem));
  x[0] = 1000;
  EXPECT_FALSE(gemm_ternary_lut({}, problem));
}

TEST(Multiply, NoIntegerSumOverflowsWhenBothLinesPointTheSameWay) {
  constexpr int64_t kSize = 256;
  Trial trial(5);
  const Factor x(std::vector<float>(8 * kSize, 3), kSize);
  const Factor weights(ternary(trial, {kSize, kSize}, std::vector<int32_t>(kSize * kSize, 2), 1));
  for (const auto method : {gemm_quantized, gemm_ternary_lut}) {
    std::vector<float> out(8 * kSize);
    ASSERT_TRUE(method({}, {8, kSize, kSize, x.matrix, weights.matrix, out.data(), kSize}));
    for (int64_t j = 0; j < kSize; ++j) EXPECT_NEAR(out[j], 3 * kSize * weights.at(j, 0), 1);
  }
}

}  // namespace
}  // namespace milrun::kernels
