#pragma once

#include <functional>
#include <string>

#include "tasks/hub/http.h"

namespace milrun::tasks {

/// Paces the retries of one request as huggingface_hub does: after 1, 2, 4, 8 and 8 s, or later if the server asks.
class Backoff {
 public:
  /// Takes a sentence that says why, and for how long, the caller is about to wait.
  using Report = std::function<void(const std::string&)>;

  Backoff(const HubSettings& settings, Report report) : settings_(settings), report_(std::move(report)) {}

  /// False, at once, if the failure is lasting, the retries are used up, or the server asks for too long a wait.
  bool wait_to_retry(const HttpResponse& failed);
  void reset() { retries_ = 0; }

 private:
  const HubSettings& settings_;
  Report report_;
  int retries_ = 0;
};

}  // namespace milrun::tasks
