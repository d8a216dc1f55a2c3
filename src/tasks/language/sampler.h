// Samples a token from logits.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

namespace milrun::tasks {

struct SamplingOptions {
  /// 0 takes the likeliest token. That is the default too, unless one of the next three is set, which makes it 1.
  std::optional<double> temperature;
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> min_p;
  std::uint64_t seed = 0;

  double effective_temperature() const { return temperature.value_or(top_k || top_p || min_p ? 1 : 0); }
  /// Throws an input error for a value out of range.
  void check() const;
};

/// Applies the temperature, then top-k, top-p and min-p. A seed gives the same draws on every platform.
class TokenSampler {
 public:
  explicit TokenSampler(const SamplingOptions& options);

  /// Throws if the logits hold NaN or +inf, or are all -inf.
  std::int32_t choose(std::span<const float> logits);

 private:
  struct Candidate {
    float weight;
    std::int32_t id;
  };

  void keep_likeliest();

  SamplingOptions options_;
  double temperature_;
  std::mt19937_64 random_;
  std::vector<Candidate> candidates_;
};

}  // namespace milrun::tasks
