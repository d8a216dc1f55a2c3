#include "kernels/moments.h"

#include <cmath>

#include "support/property.h"

namespace milrun::kernels {
namespace {

using test::Trial;

TEST(Moments, MatchDoublePrecision) {
  test::check_property([](Trial& trial) {
    const bool is_large = Trial::between(0, 15) == 0;
    const ChannelGroups form{is_large ? 1 : Trial::between(1, 2), Trial::between(32, is_large ? 5000 : 200),
                             Trial::between(2, is_large ? 6 : 20), Trial::one_of({1, 1, 2, 5})};
    const int64_t channels = form.channels();
    const int64_t slices = form.images * form.groups;
    const auto slice_of = [&](int64_t i) {
      return i / (form.positions * channels) * form.groups + i % channels / form.group_size;
    };
    // A sum of squares would lose the variance beside the larger mean.
    const float offset = Trial::one_of({0.0F, 1000.0F});
    std::vector<float> x = trial.normal(form.images * form.positions * channels);
    for (int64_t i = 0; i < std::ssize(x); ++i) x[i] += offset + static_cast<float>(i / channels % 97) / 20;
    if (Trial::between(0, 3) == 0) x[Trial::between(0, std::ssize(x) - 1)] = Trial::one_of({INFINITY, NAN});
    const std::vector<float> gamma = trial.normal(form.groups);
    const std::vector<float> beta = trial.normal(form.groups);
    Norm norm{.divisor = static_cast<float>(form.positions * form.group_size), .epsilon = 0.1F};
    if (Trial::flip()) norm = {true, norm.divisor, norm.epsilon, gamma.data(), beta.data(), form.groups};

    std::vector<double> means(slices);
    std::vector<double> variances(slices);
    std::vector<double> expected(x.size());
    for (int64_t i = 0; i < std::ssize(x); ++i) means[slice_of(i)] += double{x[i]} / norm.divisor;
    for (int64_t i = 0; i < std::ssize(x); ++i)
      variances[slice_of(i)] += std::pow(x[i] - means[slice_of(i)], 2) / norm.divisor;
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      const int64_t slice = slice_of(i);
      expected[i] = (x[i] - means[slice]) / std::sqrt(variances[slice] + norm.epsilon);
      if (norm.gamma != nullptr) expected[i] = expected[i] * gamma[slice % form.groups] + beta[slice % form.groups];
    }
    std::vector<float> one_thread;
    test::on_every_target([&](const Context& context) {
      std::vector<float> out(slices);
      mean_of_groups(context, form, x.data(), out.data());
      test::require_close(out, means, 1e-6, 1e-6);
      out.resize(x.size());
      normalize_groups(context, form, x.data(), norm, out.data());
      if (context.threads == 1) {
        test::require_close(out, expected, 0, 1e-5 + 1e-6 * offset);
        one_thread = out;
      }
      test::require(test::snr_db(out, one_thread) > 1000, "the thread count changes nothing");
    });
  });
}

TEST(Moments, TakeOnlySlicesThatAreGroupsOfChannels) {
  const auto form_of = [](const Shape& shape, Axes axes, DType dtype = DType::kFp32) {
    const auto form = as_channel_groups(TensorRef::dense(dtype, shape, nullptr), axes);
    return form ? Shape{form->images, form->positions, form->groups, form->group_size} : Shape();
  };
  EXPECT_EQ(form_of({1, 9, 10, 32}, 0b0110), (Shape{1, 90, 32, 1}));
  EXPECT_EQ(form_of({3, 90, 100, 8, 4}, 0b10110), (Shape{3, 9000, 8, 4}));
  EXPECT_EQ(form_of({1, 90, 1, 32}, 0b0011), (Shape{1, 90, 32, 1}));
  EXPECT_EQ(form_of({1, 32, 9, 10}, 0b1100), Shape());
  EXPECT_EQ(form_of({90, 8, 4, 2}, 0b0101), Shape());
  EXPECT_EQ(form_of({1, 9, 10, 32}, 0b0110, DType::kInt32), Shape());
}

}  // namespace
}  // namespace milrun::kernels
