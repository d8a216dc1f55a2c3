#pragma once

#include <chrono>
#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace milrun::tasks {

/// A bar on the last line of stderr, if that is a terminal. Any thread may use it. It leaves nothing behind.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  static bool is_visible();

  /// `fraction` runs from 0 to 1. The time left is judged by its growth since the first call.
  void show(double fraction, std::string_view label);
  /// Frees the line for other output, until the next `show`.
  void clear();

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_;
  double first_fraction_ = -1;
  bool is_drawn_ = false;
};

/// Prints "note: MESSAGE" as one line on stderr.
void print_note(std::string message);

/// Such as "12.3 MB".
std::string size_text(std::int64_t bytes);

}  // namespace milrun::tasks
