// UTF-8, and the classes of characters that tokenizers ask about.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace milrun::tasks {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

inline bool starts_character(char byte) { return (byte & 0xC0) != 0x80; }

/// The offset of the first byte that belongs to no character, or the size of the text.
size_t valid_utf8_length(std::string_view text);
/// Throws an input error that names the first bad byte.
void require_utf8(std::string_view text);
/// The bytes of a file without their byte order mark. Throws unless they are UTF-8.
std::string_view utf8_file_text(std::string_view bytes);
/// Has U+FFFD in place of each broken character, as Python's "replace" does.
std::string to_valid_utf8(std::string_view bytes);
/// How many bytes at the end are the start of a character that more bytes could complete.
size_t unfinished_tail(std::string_view bytes);

/// The character at `at`, which moves past it. A bad byte counts as U+FFFD.
char32_t next_character(std::string_view text, size_t& at);
/// The character that ends at `at`, which moves to its start. The text must be valid.
char32_t previous_character(std::string_view text, size_t& at);
void append_character(std::string& text, char32_t character);

bool is_space(char32_t character);
/// Unicode's punctuation, and every ASCII symbol.
bool is_punctuation(char32_t character);
bool is_number(char32_t character);
bool is_mark(char32_t character);

/// Where the white space that starts at `at` ends, and where that which ends at `at` starts.
size_t skip_spaces(std::string_view text, size_t at);
size_t skip_spaces_back(std::string_view text, size_t at);

/// NFC or NFD, or with `compatibility` NFKC or NFKD.
std::string normalize_unicode(std::string_view text, bool compose, bool compatibility);

/// GPT-2's alphabet: one printable character for each byte.
std::string bytes_to_alphabet(std::string_view bytes);
/// A token with any other character stays as it is.
std::string alphabet_to_bytes(std::string_view token);

}  // namespace milrun::tasks
