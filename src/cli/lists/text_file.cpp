#include "cli/lists/text_file.h"

#include <iconv.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>
#include <system_error>

#include "core/buffer.h"
#include "core/place.h"

namespace milrun::cli {
namespace {

using namespace std::string_view_literals;

constexpr size_t kBlockBytes = 1 << 16;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

std::string read_bytes(const std::string& path) {
  const auto fail_to_read = [&] {
    fail_environment("cannot read {}: {}", shown_name(path), std::generic_category().message(errno));
  };
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"),
                                                               std::fclose);
  std::FILE* file = path == "-" ? stdin : opened.get();
  if (file == nullptr) fail_to_read();
  std::string bytes;
  std::error_code error;
  const auto make_room = [&](size_t size) {
    at_place(shown_name(path), [&] { check_allocation(size); });
    bytes.reserve(size);
  };
  if (const size_t size = opened ? std::filesystem::file_size(path, error) : 0; !error) make_room(size);
  char block[kBlockBytes];
  while (const size_t count = std::fread(block, 1, sizeof block, file)) {
    if (bytes.size() + count > bytes.capacity()) make_room(2 * (bytes.size() + count));
    bytes.append(block, count);
  }
  if (std::ferror(file) != 0) fail_to_read();
  return bytes;
}

std::string to_utf8(std::string bytes, const std::string& encoding, const std::string& name) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<std::intptr_t>(converter) == -1)
    fail_input("there is no encoding '{}'; 'iconv --list' names those there are", encoding);
  std::string text;
  char* from = bytes.data();
  size_t from_left = bytes.size();
  // Called with no input, iconv flushes the characters that it has held back.
  const auto fills_block = [&](char** input) {
    char block[kBlockBytes];
    char* to = block;
    size_t to_left = sizeof block;
    const bool is_full =
        iconv(converter, input, &from_left, &to, &to_left) == static_cast<size_t>(-1) && errno == E2BIG;
    text.append(block, to);
    return is_full;
  };
  while (fills_block(&from)) {
  }
  fills_block(nullptr);
  iconv_close(converter);
  if (from_left > 0) fail_input("{}: byte {} is not valid {}", name, bytes.size() - from_left + 1, encoding);
  return text;
}

/// Python's csv module on Windows ends lines in CR CR LF, and files that were joined have a byte order mark each.
void make_lines_plain(std::string& text) {
  size_t size = 0;
  for (std::string_view rest = text; !rest.empty();) {
    if ((size == 0 || text[size - 1] == '\n') && rest.starts_with(kUtf8Mark)) {
      rest.remove_prefix(kUtf8Mark.size());
      continue;
    }
    if (!rest.starts_with("\r\n") && !rest.starts_with("\r\r\n")) text[size++] = rest[0] == '\r' ? '\n' : rest[0];
    rest.remove_prefix(1);
  }
  text.resize(size);
}

}  // namespace

std::string read_text_file(const std::string& path, const std::string& encoding) {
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
  make_lines_plain(text);
  return text;
}

std::string shown_name(const std::string& path) { return path == "-" ? "standard input" : path; }

}  // namespace milrun::cli
