#include "diagnose/compare/call_times.h"

#include <algorithm>
#include <chrono>

namespace milrun::diagnose {

std::vector<double> time_calls(std::span<const TimedModel> models, const CompareOptions& options) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kMostRounds = 15;
  constexpr std::chrono::milliseconds kEnoughForEach(700);

  std::vector<State> states;
  states.reserve(models.size());
  for (const TimedModel& timed : models) states.push_back(timed.model.make_state());
  const auto mean_ms = [&](size_t i) {
    states[i].reset();
    const Clock::time_point start = Clock::now();
    for (const TensorMap& inputs : models[i].inputs)
      models[i].model.predict(inputs, {.state = &states[i], .cancelled = options.cancelled});
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count() / models[i].inputs.size();
  };

  // The first calls pack weights and allocate buffers.
  for (size_t i = 0; i < models.size(); ++i) mean_ms(i);
  std::vector<std::vector<double>> rounds(models.size());
  const Clock::time_point end = Clock::now() + kEnoughForEach * models.size();
  for (size_t round = 0; round < kMostRounds && (round == 0 || Clock::now() < end); ++round) {
    if (options.progress) options.progress(static_cast<double>(round) / kMostRounds, "timing");
    for (size_t i = 0; i < models.size(); ++i) rounds[i].push_back(mean_ms(i));
  }
  std::vector<double> medians;
  for (std::vector<double>& times : rounds) {
    std::ranges::sort(times);
    medians.push_back(times[(times.size() - 1) / 2]);
  }
  return medians;
}

}  // namespace milrun::diagnose
