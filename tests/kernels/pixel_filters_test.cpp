#include "kernels/pixel_filters.h"

#include <algorithm>
#include <cmath>

#include "support/property.h"

namespace milrun::kernels {
namespace {

std::vector<std::uint8_t> any_levels(test::Trial& trial, int64_t count) {
  const std::vector<std::int32_t> levels = trial.integers(count, 0, 255);
  return {levels.begin(), levels.end()};
}

/// They add up to about one, and some are negative, so a sum may leave the range of a byte on either side.
std::vector<std::int32_t> any_pixel_weights(test::Trial& trial, int64_t count, int64_t taps) {
  const auto even = static_cast<std::int32_t>((1 << kPixelWeightBits) / taps);
  return trial.integers(count * taps + kPixelWeightSlack, -even / 2, even * 19 / 10);
}

std::uint8_t rounded_level(double sum) {
  return static_cast<std::uint8_t>(std::clamp(std::floor(std::ldexp(sum, -kPixelWeightBits) + 0.5), 0.0, 255.0));
}

TEST(PixelFilters, Across) {
  test::check_property([](test::Trial& trial) {
    const int64_t taps = test::Trial::between(1, 70);
    const int64_t width = taps + test::Trial::between(0, 30);
    const int64_t count = test::Trial::between(1, 9);
    const std::vector<std::uint8_t> row = any_levels(trial, width * 4);
    const std::vector<std::int32_t> first = trial.integers(count, 0, width - taps);
    const std::vector<std::int32_t> weights = any_pixel_weights(trial, count, taps);
    std::vector<std::uint8_t> expected;
    for (int64_t i = 0; i < count * 4; ++i) {
      double sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap)
        sum += 1.0 * weights[i / 4 * taps + tap] * row[(first[i / 4] + tap) * 4 + i % 4];
      expected.push_back(rounded_level(sum));
    }
    test::on_every_target([&](const Context&) {
      std::vector<std::uint8_t> got(expected.size());
      filter_across(row.data(), first, weights.data(), taps, got.data());
      test::require(got == expected, "the same bytes");
    });
  });
}

TEST(PixelFilters, Down) {
  test::check_property([](test::Trial& trial) {
    const int64_t taps = test::Trial::between(1, 70);
    const int64_t bytes = test::Trial::between(1, 100);
    const std::vector<std::uint8_t> levels = any_levels(trial, taps * bytes);
    const std::vector<std::int32_t> weights = any_pixel_weights(trial, 1, taps);
    std::vector<const std::uint8_t*> rows(taps);
    for (int64_t tap = 0; tap < taps; ++tap) rows[tap] = &levels[(taps - 1 - tap) * bytes];
    std::vector<std::uint8_t> expected;
    for (int64_t i = 0; i < bytes; ++i) {
      double sum = 0;
      for (int64_t tap = 0; tap < taps; ++tap) sum += 1.0 * weights[tap] * rows[tap][i];
      expected.push_back(rounded_level(sum));
    }
    test::on_every_target([&](const Context&) {
      std::vector<std::uint8_t> got(bytes);
      filter_down(rows, weights.data(), bytes, got.data());
      test::require(got == expected, "the same bytes");
    });
  });
}

}  // namespace
}  // namespace milrun::kernels
