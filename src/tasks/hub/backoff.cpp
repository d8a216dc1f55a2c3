#include "tasks/hub/backoff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tasks/hub/interrupt.h"

namespace milrun::tasks {

bool Backoff::wait_to_retry(const HttpResponse& failed) {
  constexpr std::array<long, 5> kWaitSeconds = {1, 2, 4, 8, 8};
  if (!failed.is_transient || retries_ == std::ssize(kWaitSeconds) || failed.retry_after_s > settings_.max_wait_s)
    return false;
  // The server rounds its figure, so the limit may last for up to a second more.
  const long seconds = std::min(std::max(kWaitSeconds[retries_], failed.retry_after_s + 1), settings_.max_wait_s);
  report_(fmt::format("{}; retry {} of {} in {} s", failed.failure, ++retries_, kWaitSeconds.size(), seconds));
  sleep_unless_interrupted(std::chrono::seconds(seconds));
  return true;
}

}  // namespace milrun::tasks
