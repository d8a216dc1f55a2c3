#include "tasks/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/error.h"
#include "tasks/tokenizer/old_unicode.h"

namespace milrun::tasks {
namespace {

/// The length of the character at `at`, or 0 if there is none.
size_t read_character(std::string_view text, size_t at, std::int32_t& character) {
  character = static_cast<unsigned char>(text[at]);
  if (character < 0x80) return 1;
  const auto* start = reinterpret_cast<const std::uint8_t*>(text.data() + at);
  return std::max<utf8proc_ssize_t>(utf8proc_iterate(start, text.size() - at, &character), 0);
}

/// Whether `bytes` are a character without its end. Only a second byte has limits, and 0x80 or 0xBF is within them.
bool could_be_completed(std::string_view bytes) {
  return std::ranges::any_of(std::array{'\x80', '\xBF'}, [&](char filler) {
    std::int32_t ignored = 0;
    return read_character(std::string(bytes).append(3, filler), 0, ignored) > bytes.size();
  });
}

bool is_between(utf8proc_category_t category, utf8proc_category_t first, utf8proc_category_t last) {
  return category >= first && category <= last;
}

int combining_class(std::int32_t character) { return utf8proc_get_property(character)->combining_class; }

/// Marks of one class keep their order. utf8proc would do this itself, but in quadratic time.
void order_marks(std::span<std::int32_t> marks) {
  std::multimap<int, std::int32_t> by_class;
  for (const std::int32_t mark : marks) by_class.emplace(combining_class(mark), mark);
  std::ranges::transform(by_class, marks.begin(), [](const auto& entry) { return entry.second; });
}

/// Puts decomposed characters in order, composes them if asked to, and moves them to `text`.
void finish_normalizing(std::vector<std::int32_t>& characters, bool compose, std::string& text) {
  for (auto run = characters.begin(); run != characters.end();) {
    const auto end = std::ranges::find(run, characters.end(), 0, combining_class);
    if (end - run > 1) order_marks({run, end});
    run = end == run ? end + 1 : end;
  }
  if (compose) {
    const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
    characters.resize(utf8proc_normalize_utf32(characters.data(), characters.size(), options));
  }
  for (const std::int32_t character : characters) append_character(text, character);
  characters.clear();
}

struct Alphabet {
  static constexpr char32_t kEnd = 256 + 68;

  constexpr Alphabet() {
    bytes.fill(-1);
    char32_t spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      characters[byte] = printable ? byte : spare++;
      bytes[characters[byte]] = byte;
    }
  }

  std::array<char32_t, 256> characters = {};
  std::array<int, kEnd> bytes = {};
};

constexpr Alphabet kAlphabet;

}  // namespace

size_t valid_utf8_length(std::string_view text) {
  size_t at = 0;
  std::int32_t ignored = 0;
  while (at < text.size()) {
    const size_t length = read_character(text, at, ignored);
    if (length == 0) break;
    at += length;
  }
  return at;
}

void require_utf8(std::string_view text) {
  const size_t at = valid_utf8_length(text);
  if (at == text.size()) return;
  fail_input("the text is not valid UTF-8: byte {} is 0x{:02X}; save it as UTF-8", at + 1,
             static_cast<unsigned char>(text[at]));
}

std::string_view utf8_file_text(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) fail("it is in UTF-16; save it as UTF-8");
  require_utf8(bytes);
  return bytes.substr(bytes.starts_with("\uFEFF") ? 3 : 0);
}

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t valid = valid_utf8_length(bytes);
    text += bytes.substr(0, valid);
    bytes.remove_prefix(valid);
    if (bytes.empty()) return text;
    size_t broken = 1;
    while (broken < bytes.size() && could_be_completed(bytes.substr(0, broken + 1))) ++broken;
    text += kReplacementCharacter;
    bytes.remove_prefix(broken);
  }
}

size_t unfinished_tail(std::string_view bytes) {
  for (size_t length = 1; length <= std::min<size_t>(3, bytes.size()); ++length) {
    if (could_be_completed(bytes.substr(bytes.size() - length))) return length;
  }
  return 0;
}

char32_t next_character(std::string_view text, size_t& at) {
  std::int32_t character = 0;
  const size_t length = read_character(text, at, character);
  at += std::max<size_t>(length, 1);
  return length == 0 ? 0xFFFD : character;
}

char32_t previous_character(std::string_view text, size_t& at) {
  --at;
  while (at > 0 && !starts_character(text[at])) --at;
  size_t start = at;
  return next_character(text, start);
}

void append_character(std::string& text, char32_t character) {
  if (character < 0x80) return text.push_back(static_cast<char>(character));
  std::array<std::uint8_t, 4> bytes = {};
  text.append(reinterpret_cast<const char*>(bytes.data()), utf8proc_encode_char(character, bytes.data()));
}

bool is_space(char32_t character) {
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         is_between(utf8proc_category(character), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_punctuation(char32_t character) {
  return is_between(old_category(character), UTF8PROC_CATEGORY_PC,
                    character < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_number(char32_t character) {
  return is_between(utf8proc_category(character), UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool is_mark(char32_t character) {
  return is_between(old_category(character), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME);
}

size_t skip_spaces(std::string_view text, size_t at) {
  for (size_t next = at; next < text.size() && is_space(next_character(text, next));) at = next;
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t at) {
  for (size_t previous = at; previous > 0 && is_space(previous_character(text, previous));) at = previous;
  return at;
}

std::string normalize_unicode(std::string_view text, bool compose, bool compatibility) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) return std::string(text);
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<std::int32_t> characters;
  std::array<std::int32_t, 32> parts = {};  // Unicode's longest decomposition has 18.
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const char32_t character = next_character(text, at);
    // utf8proc 2.8 takes the vowel U+11A7 for an empty final consonant, and drops it.
    if (character == 0x11A7 || is_too_new_to_normalize(character)) {
      finish_normalizing(characters, compose, result);
      append_character(result, character);
    } else {
      const auto count = utf8proc_decompose_char(character, parts.data(), parts.size(), options, nullptr);
      characters.insert(characters.end(), parts.begin(), parts.begin() + count);
    }
  }
  finish_normalizing(characters, compose, result);
  return result;
}

std::string bytes_to_alphabet(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) append_character(text, kAlphabet.characters[byte]);
  return text;
}

std::string alphabet_to_bytes(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size();) {
    const char32_t character = next_character(token, at);
    if (character >= Alphabet::kEnd || kAlphabet.bytes[character] < 0) return std::string(token);
    bytes.push_back(static_cast<char>(kAlphabet.bytes[character]));
  }
  return bytes;
}

}  // namespace milrun::tasks
