// The normalizers of tokenizer.json, each a function from text to text.
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/components.h"
#include "tasks/tokenizer/old_unicode.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

/// A component that appends something, or nothing, for each character.
Normalizer each_character(void (*append)(std::string&, char32_t)) {
  return [append](std::string_view text) {
    std::string result;
    result.reserve(text.size());
    for (size_t at = 0; at < text.size();) append(result, next_character(text, at));
    return result;
  };
}

Normalizer unicode_form(bool compose, bool compatibility) {
  return [=](std::string_view text) { return normalize_unicode(text, compose, compatibility); };
}

void append_lowercase(std::string& text, char32_t character) {
  append_character(text, utf8proc_tolower(character));
  if (character == U'İ') append_character(text, 0x307);  // The one letter whose lower case is two characters.
}

void append_unless_mark(std::string& text, char32_t character) {
  if (!is_mark(character)) append_character(text, character);
}

void append_unless_accent(std::string& text, char32_t character) {
  if (old_category(character) != UTF8PROC_CATEGORY_MN) append_character(text, character);
}

void append_cleaned(std::string& text, char32_t character) {
  const utf8proc_category_t category = old_category(character);
  const bool control = category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
                       category == UTF8PROC_CATEGORY_CO || character == 0xFFFD;
  if (control && character != '\t' && character != '\n' && character != '\r') return;
  append_character(text, is_space(character) ? ' ' : character);
}

void append_spaced_if_chinese(std::string& text, char32_t character) {
  // BERT's own list starts the sixth block at 0x2B820; `tokenizers` is the one to agree with.
  static constexpr std::array<std::pair<char32_t, char32_t>, 8> kBlocks = {{{0x4E00, 0x9FFF},
                                                                            {0x3400, 0x4DBF},
                                                                            {0x20000, 0x2A6DF},
                                                                            {0x2A700, 0x2B73F},
                                                                            {0x2B740, 0x2B81F},
                                                                            {0x2B920, 0x2CEAF},
                                                                            {0xF900, 0xFAFF},
                                                                            {0x2F800, 0x2FA1F}}};
  const bool chinese =
      std::ranges::any_of(kBlocks, [&](auto block) { return character >= block.first && character <= block.second; });
  if (chinese) text += ' ';
  append_character(text, character);
  if (chinese) text += ' ';
}

void append_for_translation(std::string& text, char32_t character) {
  constexpr std::u32string_view kSpaces = U"\t\n\f\r\u1680\u200B\u200C\u200D\u200E\u200F\u2028\u2029\u2581\uFEFF\uFFFD";
  if (kSpaces.find(character) != std::u32string_view::npos) return text.push_back(' ');
  const bool control =
      (character > 0 && character < ' ') || character == 0x7F || character == 0x8F || character == 0x9F;
  if (!control) append_character(text, character);
}

void add_bert_normalizers(JsonView json, std::vector<Normalizer>& components) {
  const bool lowercase = json["lowercase"].flag_or(true);
  if (json["clean_text"].flag_or(true)) components.push_back(each_character(append_cleaned));
  if (json["handle_chinese_chars"].flag_or(true)) components.push_back(each_character(append_spaced_if_chinese));
  if (json["strip_accents"].flag_or(lowercase)) {
    components.push_back(unicode_form(false, false));
    components.push_back(each_character(append_unless_accent));
  }
  if (lowercase) components.push_back(each_character(append_lowercase));
}

Normalizer read_one_normalizer(JsonView json) {
  const std::string_view type = json["type"].text();
  if (type == "NFC" || type == "NFD") return unicode_form(type == "NFC", false);
  if (type == "NFKC" || type == "NFKD") return unicode_form(type == "NFKC", true);
  if (type == "Lowercase") return each_character(append_lowercase);
  if (type == "StripAccents") return each_character(append_unless_mark);
  if (type == "Nmt") return each_character(append_for_translation);
  if (type == "ByteLevel") return bytes_to_alphabet;
  if (type == "Precompiled") return precompiled_normalizer(json["precompiled_charsmap"].text_or(""));
  if (type == "Strip") {
    return [left = json["strip_left"].flag_or(true), right = json["strip_right"].flag_or(true)](std::string_view text) {
      if (left) text.remove_prefix(skip_spaces(text, 0));
      return std::string(right ? text.substr(0, skip_spaces_back(text, text.size())) : text);
    };
  }
  if (type == "Prepend") {
    return [prefix = read_insertion(json["prepend"])](std::string_view text) {
      return text.empty() ? std::string() : prefix + std::string(text);
    };
  }
  if (type == "Replace") {
    return [pattern = read_pattern(json["pattern"]), content = read_insertion(json["content"])](std::string_view text) {
      return text.empty() ? std::string() : replace_all(text, pattern, content);
    };
  }
  fail("the normalizer '{}' is not supported", type);
}

}  // namespace

std::string unicode_lower_case(std::string_view text) { return each_character(append_lowercase)(text); }

Normalizer read_normalizer(JsonView json) {
  std::vector<Normalizer> components;
  for (const JsonView& component : flatten_sequence(json, "normalizers")) {
    if (component["type"].text() == "BertNormalizer") {
      add_bert_normalizers(component, components);
    } else {
      components.push_back(read_one_normalizer(component));
    }
  }
  return [components = std::move(components)](std::string_view original) {
    std::string text(original);
    for (const Normalizer& component : components) {
      text = component(text);
      check_growth(original.size(), text.size());
    }
    return text;
  };
}

}  // namespace milrun::tasks
