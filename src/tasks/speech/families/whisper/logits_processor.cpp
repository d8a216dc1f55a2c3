#include "tasks/speech/families/whisper/logits_processor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/error.h"

namespace milrun::tasks::whisper {
namespace {

constexpr float kInf = std::numeric_limits<float>::infinity();
/// Most logits are this far below the largest. All of those together change the sum of a softmax by less than 1e-4, so
/// their exponentials are skipped.
constexpr float kNegligible = 20;

struct Best {
  std::int32_t token = -1;
  float logit = -kInf;
};

Best best_in(std::span<const float> logits, IdRange range) {
  Best best;
  for (std::int32_t id = range.begin; id < range.end; ++id) {
    // A branch that is seldom taken is quicker than a chain of comparisons.
    if (logits[id] > best.logit) [[unlikely]]
      best = {id, logits[id]};
  }
  return best;
}

/// The sum of exp((logit - top) / temperature).
double weight_of(std::span<const float> logits, IdRange range, float top, float temperature = 1) {
  const float least = top - kNegligible * temperature;
  double sum = 0;
  for (std::int32_t id = range.begin; id < range.end; ++id) {
    if (!(logits[id] < least)) sum += std::exp((logits[id] - top) / temperature);
  }
  if (std::isnan(sum)) fail("TextDecoder gave logits that are not finite");
  return sum;
}

std::int32_t sample(std::span<const float> logits, const AllowedTokens& allowed, Best best, float temperature,
                    std::mt19937& random) {
  const double total = weight_of(logits, allowed.text, best.logit, temperature) +
                       weight_of(logits, allowed.times, best.logit, temperature);
  // The draw is scaled by hand, since std::uniform_real_distribution differs between libraries.
  double left = total * std::ldexp(static_cast<double>(random()), -32);
  for (const IdRange range : {allowed.text, allowed.times}) {
    for (std::int32_t id = range.begin; id < range.end; ++id) {
      left -= weight_of(logits, {id, id + 1}, best.logit, temperature);
      if (left < 0) return id;
    }
  }
  return best.token;
}

}  // namespace

AllowedTokens allowed_after(std::span<const std::int32_t> chosen, bool with_timestamps, const Vocabulary& vocabulary) {
  const IdRange text{0, vocabulary.end + 1};
  if (!with_timestamps) return {chosen.empty() ? IdRange{0, vocabulary.end} : text, {}};
  const std::int32_t first_timestamp = vocabulary.first_timestamp;
  if (chosen.empty()) {
    constexpr std::int32_t kLatestStart = 50;  // One second.
    return {{}, {first_timestamp, std::min(first_timestamp + kLatestStart + 1, vocabulary.size)}};
  }
  const auto is_timestamp = [&](std::int32_t token) { return vocabulary.is_timestamp(token); };
  if (!is_timestamp(chosen.back())) {
    return {text, {*std::find_if(chosen.rbegin(), chosen.rend(), is_timestamp) + 1, vocabulary.size}};
  }
  const bool opened_segment = chosen.size() == 1 || is_timestamp(chosen[chosen.size() - 2]);
  if (opened_segment) return {text, {}};
  return {{vocabulary.end, vocabulary.end + 1}, {chosen.back(), vocabulary.size}};
}

SelectedToken select_token(std::span<const float> logits, AllowedTokens allowed, double temperature,
                           std::mt19937& random) {
  const Best text = best_in(logits, allowed.text);
  const Best time = best_in(logits, allowed.times);
  const float top = std::max(text.logit, time.logit);
  if (!std::isfinite(top)) fail("TextDecoder gave logits that are not finite");
  double total = weight_of(logits, allowed.times, top);
  Best best = text;
  if (total > std::exp(text.logit - top)) {
    allowed.text = {};
    best = time;
  }
  total += weight_of(logits, allowed.text, top);
  const auto temperature_fp32 = static_cast<float>(temperature);
  const std::int32_t token =
      temperature_fp32 > 0 ? sample(logits, allowed, best, temperature_fp32, random) : best.token;
  return {token, logits[token] - top - std::log(total)};
}

double probability_of(std::int32_t token, std::span<const float> logits) {
  const IdRange all{0, static_cast<std::int32_t>(logits.size())};
  const float top = best_in(logits, all).logit;
  return std::exp(logits[token] - top) / weight_of(logits, all, top);
}

}  // namespace milrun::tasks::whisper
