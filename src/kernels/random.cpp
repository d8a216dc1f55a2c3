#include "kernels/random.h"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/buffer.h"
#include "core/checked.h"
#include "core/thread_pool.h"

namespace milrun::kernels {
namespace {

constexpr int64_t kSampleGrain = 1024;

/// SplitMix64, which can jump to any position.
class Stream {
 public:
  explicit Stream(std::uint64_t seed) : start_(mix(seed)) {}

  /// In [0, 1).
  double at(int64_t position) const {
    return static_cast<double>(mix(start_ + (position + 1) * 0x9E3779B97F4A7C15U) >> 11U) * 0x1p-53;
  }

 private:
  static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits ^ (bits >> 30U)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27U)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31U);
  }

  std::uint64_t start_;
};

template <class Sample>
void generate(const Context& context, std::span<float> out, const Sample& sample) {
  parallel_ranges(context.threads, std::ssize(out), kSampleGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) out[i] = static_cast<float>(sample(i));
  });
}

/// Writes the running sums of the weights, scaled so that the largest weight is 1.
void accumulate(std::span<const float> row, bool are_logarithms, double* sums) {
  const double top = *std::ranges::max_element(row);
  double total = 0;
  for (const double value : row) {
    if (std::isnan(value)) {
      total = value;
    } else if (value == top || (!are_logarithms && top <= 0)) {
      total += 1;
    } else {
      total += are_logarithms ? std::exp(value - top) : std::max(value, 0.0) / top;
    }
    *sums++ = total;
  }
}

}  // namespace

std::uint64_t fresh_seed() {
  std::uint64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) fail_environment("the system gives no random numbers");
  return seed;
}

void sample_uniform(const Context& context, std::uint64_t seed, double low, double high, std::span<float> out) {
  const Stream stream(seed);
  generate(context, out, [&](int64_t i) {
    const auto value = static_cast<float>(low + (high - low) * stream.at(i));
    return value == high ? low : value;
  });
}

void sample_normal(const Context& context, std::uint64_t seed, double mean, double deviation, std::span<float> out) {
  const Stream stream(seed);
  generate(context, out, [&](int64_t i) {
    const double radius = std::sqrt(-2 * std::log(1 - stream.at(2 * i)));
    return mean + deviation * radius * std::cos(2 * std::numbers::pi * stream.at(2 * i + 1));
  });
}

void sample_bernoulli(const Context& context, std::uint64_t seed, double probability, std::span<float> out) {
  const Stream stream(seed);
  generate(context, out, [&](int64_t i) { return stream.at(i) < probability; });
}

void sample_categorical(const Context& context, std::uint64_t seed, std::span<const float> weights, int64_t classes,
                        bool are_logarithms, std::span<float> out) {
  if (out.empty()) return;
  const Stream stream(seed);
  const int64_t rows = std::ssize(weights) / classes;
  const int64_t draws = std::ssize(out) / rows;
  parallel_ranges(context.threads, rows, ceil_div(kSampleGrain, classes + draws), [&](int64_t begin, int64_t end) {
    thread_local Buffer scratch;
    auto* sums = scratch.reserve_for<double>(classes);
    for (int64_t row = begin; row < end; ++row) {
      accumulate(weights.subspan(row * classes, classes), are_logarithms, sums);
      const double total = sums[classes - 1];
      for (int64_t i = row * draws; i < (row + 1) * draws; ++i) {
        out[i] = std::isnan(total)
                     ? std::numeric_limits<float>::quiet_NaN()
                     : static_cast<float>(std::upper_bound(sums, sums + classes - 1, stream.at(i) * total) - sums);
      }
    }
  });
}

}  // namespace milrun::kernels
