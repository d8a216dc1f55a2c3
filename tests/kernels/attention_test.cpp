#include "kernels/attention.h"

#include <cmath>
#include <limits>

#include "core/half.h"
#include "kernels/rope.h"
#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

constexpr float kInf = std::numeric_limits<float>::infinity();

double at(const TensorRef& tensor, int64_t head, int64_t row, int64_t column) {
  return tensor.floats()[offset_of({head, row, column}, tensor.strides)];
}

std::vector<double> reference(const Attention& a) {
  const int64_t positions = a.keys.tensor.shape[1];
  std::vector<double> out;
  for (int64_t head = 0; head < a.out.shape[0]; ++head) {
    for (int64_t row = 0; row < a.out.shape[1]; ++row) {
      std::vector<double> scores(positions);
      double top = -kInf;
      for (int64_t j = 0; j < positions; ++j) {
        for (int64_t k = 0; k < a.query.shape[2]; ++k)
          scores[j] += at(a.query, head, row, k) * at(a.keys.tensor, head / a.group, j, k);
        scores[j] =
            (scores[j] + (a.bias ? at(*a.bias, head, row, j) : 0)) * a.scale + (a.mask ? at(*a.mask, head, row, j) : 0);
        top = std::max(top, scores[j]);
      }
      double total = 0;
      for (double& score : scores) total += score = std::exp(score - top);
      for (int64_t k = 0; k < a.out.shape[2]; ++k) {
        double& sum = out.emplace_back();
        for (int64_t j = 0; j < positions; ++j) sum += scores[j] / total * at(a.values.tensor, head / a.group, j, k);
      }
    }
  }
  return out;
}

/// Keys or values that are exact in fp16, in either layout.
struct Memory {
  std::vector<float> floats;
  std::vector<uint16_t> fp16_values;
  TensorRef tensor;

  Memory(Trial& trial, const Shape& shape)
      : floats(trial.normal(shape.count())), tensor(TensorRef::dense(DType::kFp32, shape, floats.data())) {
    for (float& value : floats) value = half_to_float(fp16_values.emplace_back(float_to_half(value)));
    if (Trial::flip()) tensor.strides = {shape[1] * shape[2], 1, shape[1]};
  }

  KvTensor as(bool is_fp16) const {
    return {{{tensor.dtype, tensor.shape},
             tensor.strides,
             is_fp16 ? const_cast<uint16_t*>(fp16_values.data()) : tensor.data},
            is_fp16};
  }
};

TEST(Attend, MatchesDoublePrecision) {
  test::check_property([](Trial& trial) {
    const int64_t group = Trial::between(1, 2);
    const int64_t heads = group * Trial::between(1, 2);
    const int64_t rows = Trial::between(0, Trial::one_of({3, 80}));
    const int64_t positions = Trial::between(0, Trial::one_of({70, 70, 300}));
    const Memory keys(trial, {heads / group, positions, Trial::between(1, 18)});
    const Memory values(trial, {heads / group, positions, Trial::between(1, 18)});
    const Shape scores{heads, rows, positions};
    const std::vector<float> query = trial.normal(heads * rows * keys.tensor.shape[2]);
    const std::vector<float> bias = trial.normal(scores.count());
    const Shape mask_shape{Trial::one_of<int64_t>({1, heads}), Trial::one_of<int64_t>({1, rows}),
                           Trial::one_of<int64_t>({1, positions, positions, positions})};
    std::vector<float> mask(mask_shape.count());
    const float blocked = Trial::one_of({-1e4F, -kInf});
    const int64_t low = Trial::between(-40, 10);
    const int64_t high = Trial::between(0, Trial::one_of({30, 200}));
    for (int64_t i = 0; i < std::ssize(mask); ++i) {
      const int64_t distance = i % mask_shape[2] - i / mask_shape[2] % mask_shape[1];
      if (distance < low || distance > high) mask[i] = blocked;
    }
    Attention a{TensorRef::dense(DType::kFp32, {heads, rows, keys.tensor.shape[2]}, query.data()), keys.as(false),
                values.as(false), group, 0.4F};
    if (Trial::between(0, 3) == 0) a.bias = TensorRef::dense(DType::kFp32, scores, bias.data());
    if (Trial::between(0, 3) != 0)
      a.mask = TensorRef::dense(DType::kFp32, mask_shape, mask.data()).broadcast_to(scores);
    std::vector<float> out(heads * rows * values.tensor.shape[2]);
    a.out = TensorRef::dense(DType::kFp32, {heads, rows, values.tensor.shape[2]}, out.data());
    const std::vector<double> expected = reference(a);
    a.keys = keys.as(Trial::flip());
    a.values = values.as(Trial::flip());
    test::on_every_target([&](const Context& context) {
      std::ranges::fill(out, 7.0F);
      attend(context, a);
      // In a wholly masked row, adding -1e4 leaves the scores three decimal places.
      test::require_close(out, expected, 0, a.mask && blocked != -kInf ? 3e-3 : 2e-5);
    });
  });
}

/// One query of `size` over 64 keys of zero and values of one, of which the mask leaves the first 8.
float attend_to_first_keys(float size, float masked_key, float masked_value, float live_value = 1) {
  std::vector<float> keys(64);
  std::vector<float> values(64, 1);
  std::vector<float> mask(64, -1e4F);
  std::fill_n(mask.begin(), 8, 0.0F);
  keys[50] = masked_key;
  values[50] = masked_value;
  values[0] = live_value;
  float out = 0;
  const auto tensor = [](const Shape& shape, const float* data) { return TensorRef::dense(DType::kFp32, shape, data); };
  attend({}, {tensor({1, 1}, &size),
              {tensor({64, 1}, keys.data())},
              {tensor({64, 1}, values.data())},
              1,
              1,
              std::nullopt,
              tensor({1, 64}, mask.data()),
              false,
              tensor({1, 1}, &out)});
  return out;
}

TEST(Attend, TheMethodCountsTheQueriesThatShareTheirKeys) {
  const auto method = [](int64_t rows, int64_t group) {
    const TensorRef query = TensorRef::dense(DType::kFp32, {group, rows, 8}, nullptr);
    const KvTensor keys{TensorRef::dense(DType::kFp32, {1, 20, 8}, nullptr)};
    return choose_method({.query = query, .keys = keys, .values = keys, .group = group, .out = query});
  };
  EXPECT_EQ(method(4, 8), AttentionMethod::kGemv);
  EXPECT_EQ(method(5, 1), AttentionMethod::kFlash);
  EXPECT_EQ(method(1, 4), AttentionMethod::kGemv);
  EXPECT_EQ(method(1, 8), AttentionMethod::kFlash);
}

TEST(Attend, SkipsMaskedPositionsUnlessAScoreCouldOutweighTheMask) {
  EXPECT_EQ(attend_to_first_keys(1, 1, 5), 1);
  EXPECT_TRUE(std::isnan(attend_to_first_keys(1, 1, kInf))) << "a weight of zero does not remove an infinity";
  EXPECT_EQ(attend_to_first_keys(200, 200, 5), 5);
  EXPECT_EQ(attend_to_first_keys(1, 1, 1, kInf), kInf);
  EXPECT_TRUE(std::isnan(attend_to_first_keys(std::nanf(""), 1, 1)));
}

TEST(Rope, MatchesDoublePrecision) {
  test::check_property([](Trial& trial) {
    const Shape shape{Trial::between(0, 3), Trial::between(1, 90), 2, Trial::between(1, 40)};
    const Shape table_shape{shape[1], Trial::between(1, 2), shape[3]};
    std::vector<float> x = trial.normal(shape.count());
    trial.add_extremes(x);
    const std::vector<float> cos = trial.normal(table_shape.count());
    const std::vector<float> sin = trial.normal(table_shape.count());
    const TensorRef cos_table = TensorRef::dense(DType::kFp32, table_shape, cos.data()).broadcast_to(shape);
    std::vector<double> expected;
    for (int64_t i = 0; i < shape.count(); ++i) {
      const Shape index = unflatten(i, shape);
      const int64_t entry = offset_of(index, cos_table.strides);
      expected.push_back(double{x[i]} * cos[entry] +
                         double{index[2] == 0 ? -x[i + shape[3]] : x[i - shape[3]]} * sin[entry]);
    }
    test::on_every_target([&](const Context& context) {
      std::vector<float> out(x.size());
      rope(context, TensorRef::dense(DType::kFp32, shape, x.data()), cos_table,
           TensorRef::dense(DType::kFp32, table_shape, sin.data()).broadcast_to(shape), out.data());
      test::require_close(out, expected, 1e-4, 1e-5);
    });
  });
}

}  // namespace
}  // namespace milrun::kernels
