// Attention with Arithmetic::kAsFp16, against double precision and against the errors that fp16 makes.
#include <cmath>
#include <limits>

#include "core/half.h"
#include "kernels/attention.h"
#include "kernels/matmul/micro_kernels.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

double as_fp16(double value) { return half_to_float(float_to_half(static_cast<float>(value))); }

/// One head of normally distributed queries, keys and values, which a test then makes harder.
struct Head {
  explicit Head(int64_t rows = 130, int64_t positions = 270, int64_t features = 32, std::uint64_t seed = 1)
      : rows(rows), positions(positions), features(features), scale(1 / std::sqrt(static_cast<float>(features))) {
    Trial trial(seed);
    query = trial.normal(rows * features);
    keys = trial.normal(positions * features);
    values = trial.normal(positions * features);
  }

  /// Sets one feature in rows [first, end) of the queries, the keys or the values.
  void set(std::vector<float>& matrix, int64_t feature, int64_t first, int64_t end, float value) const {
    for (int64_t row = first; row < end; ++row) matrix[row * features + feature] = value;
  }

  void mask_where(float blocked, FunctionRef<bool(int64_t row, int64_t position)> is_blocked) {
    for (int64_t i = 0; i < rows * positions; ++i)
      mask.push_back(is_blocked(i / positions, i % positions) ? blocked : 0);
  }

  /// In double precision, or with the operands, the scores, the weights and the results rounded to fp16.
  std::vector<double> reference(bool rounds) const {
    const auto held = [&](double value) { return rounds ? as_fp16(value) : value; };
    const auto all_held = [&](const std::vector<float>& given) {
      std::vector<double> result(given.size());
      std::ranges::transform(given, result.begin(), held);
      return result;
    };
    const std::vector<double> q = all_held(query);
    const std::vector<double> k = all_held(keys);
    const std::vector<double> v = all_held(values);
    std::vector<double> out(rows * features);
    for (int64_t row = 0; row < rows; ++row) {
      std::vector<double> scores(positions);
      for (int64_t j = 0; j < positions; ++j) {
        double sum = bias.empty() ? 0 : bias[row * positions + j];
        for (int64_t i = 0; i < features; ++i) sum += q[row * features + i] * k[j * features + i];
        scores[j] = held(sum * scale + (mask.empty() ? 0 : mask[row * positions + j]));
      }
      const double top = std::ranges::max(scores);
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - top);
      for (int64_t j = 0; j < positions; ++j) {
        const double weight = held(scores[j] / total);
        for (int64_t i = 0; i < features; ++i) out[row * features + i] += weight * v[j * features + i];
      }
    }
    std::ranges::transform(out, out.begin(), held);
    return out;
  }

  std::vector<float> run(int threads, Arithmetic arithmetic) const {
    const auto matrix = [](int64_t height, int64_t width, const std::vector<float>& data) {
      return TensorRef::dense(DType::kFp32, {height, width}, data.data());
    };
    std::vector<float> out(rows * features, 7.0F);
    Attention attention{.query = matrix(rows, features, query),
                        .keys = {matrix(positions, features, keys)},
                        .values = {matrix(positions, features, values)},
                        .scale = scale,
                        .out = matrix(rows, features, out)};
    if (!bias.empty()) attention.bias = matrix(rows, positions, bias);
    if (!mask.empty()) attention.mask = matrix(rows, positions, mask);
    std::vector<float> by_feature(values.size());
    if (has_transposed_values) {
      for (int64_t i = 0; i < std::ssize(values); ++i) by_feature[i % features * positions + i / features] = values[i];
      attention.values.tensor = matrix(positions, features, by_feature);
      attention.values.tensor.strides = {1, positions};
    }
    attend({threads, arithmetic}, attention);
    return out;
  }

  /// No feature of the results may be more than 6 dB further from the truth than fp16 is.
  void require_fp16_accuracy() const {
    const std::vector<double> exact = reference(false);
    const std::vector<double> rounded = reference(true);
    std::vector<float> on_one_thread;
    test::on_every_target([&](const Context& context) {
      const std::vector<float> got = run(context.threads, Arithmetic::kAsFp16);
      if (context.threads == 1) on_one_thread = got;
      test::require(got == on_one_thread, "the threads make no difference");
      for (int64_t feature = 0; feature < features; ++feature) {
        double error = 0;
        double fp16_error = 0;
        for (int64_t i = feature; i < rows * features; i += features) {
          error += std::pow(got[i] - exact[i], 2);
          fp16_error += std::pow(rounded[i] - exact[i], 2) + std::pow(1e-6 * exact[i], 2);
        }
        test::require(error <= 4 * fp16_error, "each feature is about as accurate as in fp16");
      }
    });
  }

  int64_t rows;
  int64_t positions;
  int64_t features;
  float scale;
  bool has_transposed_values = false;
  std::vector<float> query;
  std::vector<float> keys;
  std::vector<float> values;
  std::vector<float> bias;
  std::vector<float> mask;
};

TEST(Int16Attention, MatchesDoublePrecisionAtAnySize) {
  test::check_property([](Trial& trial) {
    Head head(Trial::between(96, 130), Trial::between(96, Trial::one_of({100, 140, 280})), Trial::between(16, 19));
    head.has_transposed_values = Trial::flip();
    if (Trial::between(0, 3) == 0) head.bias = trial.normal(head.rows * head.positions);
    const int64_t before = Trial::one_of({10, 60, 300});
    const int64_t after = Trial::one_of({0, 30, 300});
    if (Trial::flip()) {
      head.mask_where(Trial::one_of({-1e4F, -std::numeric_limits<float>::infinity()}),
                      [&](int64_t row, int64_t position) {
                        const int64_t own = row * head.positions / head.rows;
                        return position < own - before || position > own + after;
                      });
    }
    const std::vector<double> expected = head.reference(false);
    const Arithmetic arithmetic = Trial::one_of({Arithmetic::kAsFp16, Arithmetic::kAsInt8});
    test::on_every_target([&](const Context& context) {
      if (context.threads == 2) test::require_close(head.run(context.threads, arithmetic), expected, 0, 1e-3);
    });
  });
}

TEST(Int16Attention, IsUsedOnOrdinaryDataWhereTheCpuGains) {
  const Head head;
  test::on_every_target([&](const Context& context) {
    const WordKernels& int16 = micro_kernels().int16;
    const double snr =
        test::snr_db(head.run(context.threads, Arithmetic::kAsFp16), head.run(context.threads, Arithmetic::kFp32));
    EXPECT_GT(snr, 74);
    EXPECT_EQ(snr < 100, int16.gemm != nullptr && int16.speed >= 2);
  });
}

TEST(Int16Attention, FlatAndSharpScores) {
  for (const float gain : {0.01F, 1.0F, 5.0F, 100.0F}) {
    SCOPED_TRACE(gain);
    Head head;
    head.scale *= gain;
    head.require_fp16_accuracy();
  }
}

TEST(Int16Attention, OutlierFeatures) {
  Head head;
  for (int64_t i = 0; i < head.positions; ++i) {
    head.keys[i * head.features + 3] *= 1000;
    head.keys[i * head.features + 4] += 30;
    head.values[i * head.features + 5] *= 1000;
    head.values[i * head.features + 6] *= 0.01F;
  }
  for (int64_t i = 0; i < head.rows; ++i) head.query[i * head.features + 3] *= 0.001F;
  head.require_fp16_accuracy();
}

TEST(Int16Attention, SinksWithTinyValues) {
  for (const int64_t sinks : {1, 3}) {
    Head head;
    head.set(head.query, 0, 0, head.rows, 5);
    head.set(head.keys, 0, 0, head.positions, -5);
    head.set(head.keys, 0, 0, sinks, 5);
    for (int64_t i = 0; i < sinks * head.features; ++i) head.values[i] *= 0.002F;
    head.require_fp16_accuracy();
  }
}

TEST(Int16Attention, ManyFaintWeightsOnValuesOfOneSign) {
  Head head(130, 128);
  for (float& value : head.values) value = 1 + value / 8;
  head.scale = 0.01F;
  head.mask_where(-10.9F, [](int64_t /*row*/, int64_t position) { return position > 1; });
  head.require_fp16_accuracy();
}

TEST(Int16Attention, AHugeFeatureInKeysThatGetNoAttention) {
  Head head;
  head.set(head.query, 0, 0, head.rows, 1.1F);
  head.set(head.keys, 0, 0, 200, -3000);
  head.require_fp16_accuracy();
}

TEST(Int16Attention, AHugeFeatureInValuesThatGetNoAttention) {
  Head head;
  for (int64_t i = 0; i < head.positions; i += 2) head.set(head.values, 7, i, i + 1, 5000);
  head.mask_where(-100, [](int64_t /*row*/, int64_t position) { return position % 2 == 0; });
  head.require_fp16_accuracy();
}

TEST(Int16Attention, OperandsThatAreExactInFp16) {
  Head head;
  for (std::vector<float>* operand : {&head.query, &head.keys, &head.values}) {
    for (float& value : *operand) value = std::round(4 * value);
  }
  head.scale = 0.125F;
  head.require_fp16_accuracy();
}

TEST(Int16Attention, AScoreThatOutweighsTheMaskIsNotSkipped) {
  Head head;
  head.mask_where(-2000, [](int64_t /*row*/, int64_t position) { return position >= 100; });
  head.set(head.query, 0, 0, head.rows, 10);
  head.set(head.keys, 0, 200, 201, 2000);
  const std::vector<float> got = head.run(1, Arithmetic::kAsFp16);
  EXPECT_EQ(got[0], head.values[200 * head.features]);
}

TEST(Int16Attention, ValuesThatAreNotFiniteActAsInFp32) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const float extreme : {kInfinity, -kInfinity, std::nanf(""), 1e30F}) {
    for (const auto operand : {&Head::query, &Head::keys, &Head::values, &Head::mask}) {
      Head head(100, 100, 16);
      head.mask_where(-kInfinity, [](int64_t row, int64_t /*position*/) { return row == 99; });
      (head.*operand)[333] = extreme;
      test::on_every_target([&](const Context& context) {
        const std::vector<float> expected = head.run(context.threads, Arithmetic::kFp32);
        test::require_close(head.run(context.threads, Arithmetic::kAsFp16),
                            std::vector<double>(expected.begin(), expected.end()), 1e-3, 1e-3);
      });
    }
  }
}

}  // namespace
}  // namespace milrun::kernels
