#include "cli/print.h"

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "core/error.h"
#include "core/table.h"

namespace milrun::cli {
namespace {

void write_line(std::string_view text, std::FILE* stream) {
  std::string line;
  for (const unsigned char c : text) {
    if (c < ' ' || c == 0x7F) {
      line += c == '\n' ? "\\n" : fmt::format("\\x{:02x}", c);
    } else {
      line += static_cast<char>(c);
    }
  }
  std::fputs((line + '\n').c_str(), stream);
}

}  // namespace

void print_line(std::string_view line) { write_line(line, stdout); }

void print_table(const std::vector<std::vector<std::string>>& rows, int indent) {
  for (const std::string& line : format_table(rows, indent)) print_line(line);
}

void print_json(std::string_view json) { std::fputs(fmt::format("{}\n", json).c_str(), stdout); }

void print_message(std::string_view kind, std::string_view message) {
  write_line(fmt::format("{}: {}", kind, message), stderr);
}

void finish_printing() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  const std::string cause = std::generic_category().message(errno);
  fail_environment("cannot write the results: {}", cause);
}

}  // namespace milrun::cli
