#include "cli/outputs/print.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/error.h"
#include "core/table.h"

namespace milrun::cli {

void print_line(std::string_view line) { std::fputs((tasks::escape_controls(line) + '\n').c_str(), stdout); }

void print_table(const std::vector<std::vector<std::string>>& rows, int indent) {
  for (const std::string& line : format_table(rows, indent)) print_line(line);
}

void print_json(std::string_view json) { std::fputs(fmt::format("{}\n", json).c_str(), stdout); }

void print_results(std::string_view text) {
  static const bool is_terminal = isatty(STDOUT_FILENO) != 0;
  std::string escaped;
  if (is_terminal) {
    for (const unsigned char c : text) {
      const bool is_control = (c < ' ' && c != '\n' && c != '\t') || c == 0x7F;
      escaped += is_control ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
    }
    text = escaped;
  }
  if (!text.empty()) std::fwrite(text.data(), 1, text.size(), stdout);
  finish_printing();
}

void finish_printing() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  fail_environment("cannot write the results: {}", cause);
}

}  // namespace milrun::cli
