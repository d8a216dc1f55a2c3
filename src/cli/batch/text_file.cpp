#include "cli/batch/text_file.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <string_view>
#include <system_error>

#include "core/error.h"

namespace milrun::cli {
namespace {

using namespace std::string_view_literals;

std::string read_bytes(const std::string& path) {
  const auto fail_to_read = [&] {
    fail_environment("cannot read {}: {}", shown_name(path), std::generic_category().message(errno));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"),
                                                               std::fclose);
  std::FILE* file = path == "-" ? stdin : opened.get();
  if (file == nullptr) fail_to_read();
  std::string bytes;
  char block[1 << 16];
  while (const size_t count = std::fread(block, 1, sizeof block, file)) bytes.append(block, count);
  if (std::ferror(file) != 0) fail_to_read();
  return bytes;
}

std::string to_utf8(std::string bytes, const std::string& encoding, const std::string& name) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    fail_input("there is no encoding '{}'; 'iconv --list' names those there are", encoding);
  std::string text(bytes.size() * 4, '\0');
  char* from = bytes.data();
  char* to = text.data();
  size_t from_left = bytes.size();
  size_t to_left = text.size();
  iconv(converter, &from, &from_left, &to, &to_left);
  iconv(converter, nullptr, nullptr, &to, &to_left);
  iconv_close(converter);
  if (from_left > 0) fail_input("{}: byte {} is not valid {}", name, bytes.size() - from_left + 1, encoding);
  text.resize(text.size() - to_left);
  return text;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  plain.reserve(text.size());
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 2) != "\r\n") plain += text[i] == '\r' ? '\n' : text[i];
  }
  return plain;
}

}  // namespace

std::string read_text_file(const std::string& path, const std::string& encoding) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  const std::string name = shown_name(path);
  std::string text = read_bytes(path);
  if (text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv)) {
    text = to_utf8(std::move(text), "UTF-32", name);
  } else if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = to_utf8(std::move(text), "UTF-16", name);
  } else if (!encoding.empty() && !text.starts_with(kUtf8Mark)) {
    text = to_utf8(std::move(text), encoding, name);
  }
  if (text.starts_with("PK\3\4") || text.starts_with("\x1F\x8B"))
    fail_input("{} is a workbook or a compressed file, not text; save it as CSV, or unpack it", name);
  if (text.find('\0') != std::string::npos)
    fail_input("{} has NUL bytes, so it is not UTF-8 text; if it is UTF-16, add --encoding utf-16le or utf-16be", name);
  std::string_view body = text;
  while (body.starts_with(kUtf8Mark)) body.remove_prefix(kUtf8Mark.size());
  return with_plain_line_ends(body);
}

std::string shown_name(const std::string& path) { return path == "-" ? "standard input" : path; }

}  // namespace milrun::cli
