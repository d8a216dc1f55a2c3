// What long work tells the user on stderr: a progress bar, and messages.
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

/// Escapes the control characters, so that text from a file can neither break the line nor command a terminal.
std::string escape_controls(std::string_view text);

/// Prints "KIND: MESSAGE" as one line on stderr, such as "note: ..." or "error: ...".
void print_message(std::string_view kind, std::string_view message);

/// Such as "12.3 MB".
std::string size_text(std::int64_t bytes);

}  // namespace milrun::tasks
