#include "tasks/language/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"

namespace milrun::tasks {
namespace {

std::int32_t likeliest(std::span<const float> logits) {
  float best = -std::numeric_limits<float>::infinity();
  std::int32_t best_id = 0;
  for (size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] <= best) continue;
    best = logits[id];
    best_id = static_cast<std::int32_t>(id);
    if (std::isnan(best)) break;
  }
  if (!std::isfinite(best)) fail("the model scores token {} as {}; 'milrun check' can find the cause", best_id, best);
  return best_id;
}

}  // namespace

void SamplingOptions::check() const {
  if (temperature && !(*temperature >= 0 && std::isfinite(*temperature)))
    fail_input("the temperature is {}; expected 0 or more", *temperature);
  if (top_k && *top_k < 1) fail_input("top-k is {}; expected 1 or more", *top_k);
  if (top_p && !(*top_p > 0 && *top_p <= 1)) fail_input("top-p is {}; expected above 0, and at most 1", *top_p);
  if (min_p && !(*min_p >= 0 && *min_p <= 1)) fail_input("min-p is {}; expected from 0 to 1", *min_p);
}

TokenSampler::TokenSampler(const SamplingOptions& options)
    : options_(options), temperature_(options.effective_temperature()), random_(options.seed) {
  options.check();
}

void TokenSampler::keep_likeliest() {
  const auto is_likelier = [](const Candidate& a, const Candidate& b) {
    return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
  };
  if (options_.top_k && *options_.top_k < std::ssize(candidates_)) {
    std::partial_sort(candidates_.begin(), candidates_.begin() + *options_.top_k, candidates_.end(), is_likelier);
    candidates_.resize(*options_.top_k);
  }
  if (options_.top_p.value_or(1) == 1) return;
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  // The candidates below this weight together weigh less than what top-p drops, so they can go before the sort.
  const double floor = total * (1 - *options_.top_p) / static_cast<double>(candidates_.size());
  std::erase_if(candidates_, [&](const Candidate& candidate) { return candidate.weight < std::min(floor, 1.0); });
  std::ranges::sort(candidates_, is_likelier);
  size_t kept = 0;
  for (double sum = 0; kept < candidates_.size() && sum < total * *options_.top_p; ++kept)
    sum += candidates_[kept].weight;
  candidates_.resize(kept);
}

std::int32_t TokenSampler::choose(std::span<const float> logits) {
  const std::int32_t best = likeliest(logits);
  if (temperature_ == 0) return best;
  candidates_.resize(logits.size());
  for (std::int32_t id = 0; id < std::ssize(logits); ++id)
    candidates_[id] = {std::exp(static_cast<float>((logits[id] - logits[best]) / temperature_)), id};
  keep_likeliest();
  // The likeliest token weighs 1.
  if (options_.min_p) std::erase_if(candidates_, [&](const Candidate& each) { return each.weight < *options_.min_p; });
  double total = 0;
  for (const Candidate& candidate : candidates_) total += candidate.weight;
  // The draw is scaled by hand, since std::uniform_real_distribution differs between libraries.
  double left = total * std::ldexp(static_cast<double>(random_() >> 11), -53);
  for (const Candidate& candidate : candidates_) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return best;
}

}  // namespace milrun::tasks
