#include "tasks/common/progress.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace milrun::tasks {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string time_text(double seconds) {
  const auto whole = static_cast<std::int64_t>(std::min(seconds, 1e9));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

}  // namespace

bool ProgressBar::is_visible() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void ProgressBar::show(double fraction, std::string_view label) {
  constexpr std::chrono::milliseconds kPeriod(100);
  constexpr int kCells = 20;
  const std::lock_guard lock(mutex_);
  fraction = fraction > 0 ? std::min(fraction, 1.0) : 0;
  if (first_fraction_ < 0) first_fraction_ = fraction;
  const Clock::time_point now = Clock::now();
  if ((is_drawn_ && now - drawn_ < kPeriod) || !is_visible()) return;
  drawn_ = now;
  is_drawn_ = true;

  std::string line = fmt::format("[{:{}}] {:3}% ", std::string(static_cast<size_t>(fraction * kCells), '#'), kCells,
                                 static_cast<int>(fraction * 100));
  const double elapsed = std::chrono::duration<double>(now - started_).count();
  if (elapsed > 1 && fraction > first_fraction_)
    line += time_text(elapsed * (1 - fraction) / (fraction - first_fraction_)) + " left, ";
  // In ASCII a byte is a column, so the line can be kept from wrapping.
  for (const char c : label) line += c >= ' ' && c <= '~' ? c : '?';
  line.resize(std::min(line.size(), terminal_width() - 1));
  std::fputs((kEraseLine + line).c_str(), stderr);
}

void ProgressBar::clear() {
  const std::lock_guard lock(mutex_);
  if (is_drawn_) std::fputs(kEraseLine, stderr);
  is_drawn_ = false;
}

std::string escape_controls(std::string_view text) {
  std::string escaped;
  for (const unsigned char c : text) {
    if (c < ' ' || c == 0x7F) {
      escaped += c == '\n' ? "\\n" : fmt::format("\\x{:02x}", c);
    } else {
      escaped += static_cast<char>(c);
    }
  }
  return escaped;
}

void print_message(std::string_view kind, std::string_view message) {
  std::fputs(fmt::format("{}: {}\n", kind, escape_controls(message)).c_str(), stderr);
}

std::string size_text(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} bytes", bytes);
  const bool is_large = bytes >= 1'000'000;
  return fmt::format("{:.1f} {}", static_cast<double>(bytes) / (is_large ? 1e6 : 1e3), is_large ? "MB" : "kB");
}

}  // namespace milrun::tasks
