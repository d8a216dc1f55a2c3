// SentencePiece's normalizer: the size of a trie, the trie as a double array, and the replacements with a zero after
// each.
#include <openssl/evp.h>
#include <utf8proc.h>

#include <cstring>
#include <optional>

#include "core/error.h"
#include "tasks/tokenizer/components.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

[[noreturn]] void fail_on_table() { fail("its precompiled_charsmap is damaged"); }

std::string from_base64(std::string_view text) {
  if (text.size() % 4 != 0) fail_on_table();
  std::string bytes(text.size() / 4 * 3, '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), text.size());
  if (size != bytes.size()) fail_on_table();
  return bytes;  // Each "=" has become a zero byte, which does no harm here.
}

class ReplacementTable {
 public:
  explicit ReplacementTable(std::string_view bytes) {
    std::uint32_t trie_size = 0;
    if (bytes.size() < 8) fail_on_table();
    std::memcpy(&trie_size, bytes.data(), 4);
    if (trie_size < 4 || trie_size % 4 != 0 || trie_size > bytes.size() - 4) fail_on_table();
    units_.resize(trie_size / 4);
    std::memcpy(units_.data(), bytes.data() + 4, trie_size);
    replacements_ = bytes.substr(4 + trie_size);
    if (valid_utf8_length(replacements_) != replacements_.size()) fail_on_table();
  }

  /// `tokenizers` goes by grapheme and by the shortest match, where SentencePiece takes the longest.
  std::string operator()(std::string_view text) const {
    std::string result;
    std::int32_t state = 0;
    size_t start = 0;
    char32_t previous = 0;
    for (size_t at = 0; at < text.size();) {
      const size_t here = at;
      const char32_t character = next_character(text, at);
      if (here > 0 && utf8proc_grapheme_break_stateful(previous, character, &state)) {
        append_grapheme(result, text.substr(start, here - start));
        check_growth(text.size(), result.size());
        start = here;
        state = 0;
      }
      previous = character;
    }
    append_grapheme(result, text.substr(start));
    return result;
  }

 private:
  void append_grapheme(std::string& result, std::string_view grapheme) const {
    if (const auto whole = grapheme.size() < 6 ? find(grapheme) : std::nullopt) {
      result += *whole;
      return;
    }
    for (size_t at = 0; at < grapheme.size();) {
      const size_t begin = at;
      next_character(grapheme, at);
      const std::string_view character = grapheme.substr(begin, at - begin);
      result += find(character).value_or(character);
    }
  }

  std::uint32_t unit(size_t position) const {
    if (position >= units_.size()) fail_on_table();
    return units_[position];
  }

  static size_t offset(std::uint32_t unit) { return (unit >> 10) << ((unit & 0x200) >> 6); }

  std::optional<std::string_view> find(std::string_view key) const {
    size_t position = offset(unit(0));
    for (const unsigned char byte : key) {
      if (byte == 0) break;
      position ^= byte;
      const std::uint32_t node = unit(position);
      if ((node & 0x800000FF) != byte) break;
      position ^= offset(node);
      if ((node & 0x100) != 0) return replacement_at(unit(position) & 0x7FFFFFFF);
    }
    return std::nullopt;
  }

  std::string_view replacement_at(size_t start) const {
    if (start >= replacements_.size() || !starts_character(replacements_[start])) fail_on_table();
    const std::string_view replacement = replacements_.c_str() + start;
    if (replacement.size() > 64) fail_on_table();
    return replacement;
  }

  std::vector<std::uint32_t> units_;
  std::string replacements_;
};

}  // namespace

Normalizer precompiled_normalizer(std::string_view table) {
  if (table.empty()) return [](std::string_view text) { return std::string(text); };
  return ReplacementTable(from_base64(table));
}

}  // namespace milrun::tasks
