#include "support/property.h"

#include <fmt/core.h>
#include <rapidcheck.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "kernels/targets.h"

namespace milrun::test {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();

bool same_non_finite(float got, float expected) { return std::isnan(expected) ? std::isnan(got) : got == expected; }

}  // namespace

std::int64_t Trial::between(std::int64_t low, std::int64_t high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

std::vector<float> Trial::normal(std::int64_t count, float deviation) {
  std::normal_distribution<float> distribution(0, deviation);
  std::vector<float> values(count);
  std::ranges::generate(values, [&] { return distribution(random_); });
  return values;
}

std::vector<std::int32_t> Trial::integers(std::int64_t count, std::int32_t low, std::int32_t high) {
  std::uniform_int_distribution<std::int32_t> distribution(low, high);
  std::vector<std::int32_t> values(count);
  std::ranges::generate(values, [&] { return distribution(random_); });
  return values;
}

void Trial::add_extremes(std::span<float> values) {
  constexpr std::array kExtremes{
      0.0F, -0.0F, 1e-30F, 200.0F, -200.0F, 1e5F, 1e30F, -1e30F, kInf, -kInf, std::numeric_limits<float>::quiet_NaN()};
  if (values.empty() || !flip()) return;
  for (std::int64_t left = between(1, 4); left > 0; --left) {
    values[random_() % values.size()] = kExtremes.at(random_() % kExtremes.size());
  }
}

void check_property(FunctionRef<void(Trial&)> property) {
  const auto result = rc::detail::checkTestable([&] {
    Trial trial(*rc::gen::noShrink(rc::gen::resize(rc::kNominalSize, rc::gen::arbitrary<std::uint64_t>())));
    property(trial);
  });
  if (result.is<rc::detail::SuccessResult>()) return;
  std::ostringstream message;
  rc::detail::printResultMessage(result, message);
  ADD_FAILURE() << message.str();
}

void on_every_target(FunctionRef<void(const kernels::Context&)> body) {
  for (const std::int64_t target : kernels::available_targets()) {
    kernels::force_target(target);
    for (int threads = 1; threads <= 3; ++threads) {
      try {
        body(kernels::Context{threads});
      } catch (const std::exception& error) {
        const std::string where = fmt::format("on {} with {} threads", kernels::current_target(), threads);
        kernels::force_target(0);
        throw std::runtime_error(where + ": " + error.what());
      }
    }
  }
  kernels::force_target(0);
}

void require(bool condition, const char* what) {
  if (!condition) throw std::runtime_error(fmt::format("expected that {}", what));
}

void require_close(std::span<const float> got, std::span<const double> expected, double relative, double absolute) {
  require(got.size() == expected.size(), "the sizes are equal");
  for (size_t i = 0; i < got.size(); ++i) {
    const auto rounded = static_cast<float>(expected[i]);
    const bool close = std::isfinite(rounded)
                           ? std::abs(got[i] - expected[i]) <= absolute + relative * std::abs(expected[i])
                           : same_non_finite(got[i], rounded);
    if (!close) throw std::runtime_error(fmt::format("element {} is {}; expected {}", i, got[i], expected[i]));
  }
}

double snr_db(std::span<const float> got, std::span<const float> expected) {
  if (got.size() != expected.size()) return -kInf;
  double signal = 0;
  double noise = 0;
  for (size_t i = 0; i < got.size(); ++i) {
    if (std::isfinite(expected[i]) && std::isfinite(got[i])) {
      signal += std::pow(double{expected[i]}, 2);
      noise += std::pow(double{expected[i]} - got[i], 2);
    } else if (!same_non_finite(got[i], expected[i])) {
      return -kInf;
    }
  }
  return noise == 0 ? kInf : 10 * std::log10(signal / noise);
}

}  // namespace milrun::test
