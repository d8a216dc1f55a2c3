// What property tests of kernels share: seeded data, every instruction set, and comparison with a reference.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "core/function_ref.h"
#include "kernels/context.h"

namespace milrun::test {

/// The choices of one trial. RapidCheck makes them, so a failure is reported with its sizes made small.
class Trial {
 public:
  explicit Trial(std::uint64_t seed) : random_(seed) {}

  /// A number from `low` to `high`, both included.
  static std::int64_t between(std::int64_t low, std::int64_t high);
  static bool flip() { return between(0, 1) == 1; }
  template <class T>
  static T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

  std::vector<float> normal(std::int64_t count, float deviation = 1);
  std::vector<std::int32_t> integers(std::int64_t count, std::int32_t low, std::int32_t high);
  /// In about half of the trials, replaces a few values with zeros, huge values, infinities and NaNs.
  void add_extremes(std::span<float> values);

 private:
  std::mt19937_64 random_;
};

/// Runs a property for many seeded trials. It fails by throwing, as the `require` functions do.
void check_property(FunctionRef<void(Trial&)> property);

/// Runs `body` on every instruction set that this CPU has, with 1 to 3 threads.
void on_every_target(FunctionRef<void(const kernels::Context&)> body);

void require(bool condition, const char* what);

/// Each value must be within `absolute + relative * |expected|`. Infinities and NaNs must match.
void require_close(std::span<const float> got, std::span<const double> expected, double relative, double absolute);

/// The signal-to-noise ratio in dB. It is -inf unless sizes, infinities and NaNs match.
double snr_db(std::span<const float> got, std::span<const float> expected);

}  // namespace milrun::test
