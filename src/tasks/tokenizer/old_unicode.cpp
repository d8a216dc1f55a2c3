#include "tasks/tokenizer/old_unicode.h"

#include <algorithm>
#include <array>
#include <span>

namespace milrun::tasks {
namespace {

struct Range {
  char32_t first;
  char32_t last;
};

// Both tables reach up to Unicode 18, and their ranges run across characters that have none of these properties.
// tests/python/test_tokenizers.py compares the outcome with `tokenizers`, character by character.

/// Marks, and characters that decompose or combine.
constexpr auto kAfterUnicode9 = std::to_array<Range>(
    {{0x558, 0x558},     {0x58B, 0x58C},     {0x5C8, 0x5C9},     {0x7FD, 0x7FD},     {0x897, 0x8D3},
     {0x9FE, 0x9FE},     {0xAFA, 0xAFF},     {0xB53, 0xB55},     {0xC04, 0xC3C},     {0xCF3, 0xD00},
     {0xD3B, 0xD3C},     {0xD81, 0xD81},     {0xEBA, 0xEBA},     {0xECE, 0xECE},     {0x1715, 0x1715},
     {0x180F, 0x180F},   {0x1ABF, 0x1AF0},   {0x1CF7, 0x1CF7},   {0x1DF6, 0x1DFA},   {0x209D, 0x209F},
     {0x32FF, 0x32FF},   {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xA8FF, 0xA8FF},   {0xAB69, 0xAB69},
     {0x105C9, 0x107BF}, {0x10D24, 0x10F85}, {0x11070, 0x11074}, {0x110C2, 0x110C2}, {0x11145, 0x11146},
     {0x111CE, 0x111CF}, {0x11241, 0x11241}, {0x1133B, 0x1133B}, {0x11382, 0x113E2}, {0x1145E, 0x1145E},
     {0x1182C, 0x11B67}, {0x11D31, 0x11F5A}, {0x13440, 0x13455}, {0x1611E, 0x1612F}, {0x16D63, 0x16F4F},
     {0x16F7F, 0x16F87}, {0x16FE4, 0x16FF1}, {0x1B123, 0x1B126}, {0x1CCD6, 0x1D128}, {0x1D250, 0x1D281},
     {0x1D6A6, 0x1D6A6}, {0x1DF95, 0x1DFFF}, {0x1E030, 0x1E6F5}, {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}});

/// The other accents, punctuation and format characters.
constexpr auto kAfterUnicode8 = std::to_array<Range>(
    {{0x61D, 0x61D},     {0x890, 0x8E2},     {0x9FD, 0x9FD},     {0xA76, 0xA76},     {0xC77, 0xC77},
     {0xC84, 0xC84},     {0x1885, 0x1886},   {0x1B4E, 0x1B4F},   {0x1B7D, 0x1B7F},   {0x1DFB, 0x1DFB},
     {0x2E43, 0x2E63},   {0xA8C5, 0xA8C5},   {0xA9BD, 0xA9BD},   {0x10D6E, 0x10F89}, {0x110CD, 0x110CD},
     {0x1123E, 0x1123E}, {0x113D4, 0x1145D}, {0x11660, 0x1166C}, {0x116B9, 0x116B9}, {0x1183B, 0x11FFF},
     {0x12FF1, 0x1343F}, {0x16D6D, 0x16E9A}, {0x16FE2, 0x16FE2}, {0x1E000, 0x1E5FF}, {0x1E944, 0x1E95F}});

bool holds(std::span<const Range> ranges, char32_t character) {
  if (character < ranges[0].first) return false;
  const auto range = std::ranges::lower_bound(ranges, character, {}, &Range::last);
  return range != ranges.end() && range->first <= character;
}

}  // namespace

bool is_too_new_to_normalize(char32_t character) { return holds(kAfterUnicode9, character); }

utf8proc_category_t old_category(char32_t character) {
  // These have since moved to another category.
  if (character == 0x166D || character == 0x111C9) return UTF8PROC_CATEGORY_PO;
  if (character == 0x1734 || character == 0x1171E) return UTF8PROC_CATEGORY_MN;
  if (character == 0x1CF2 || character == 0x1CF3) return UTF8PROC_CATEGORY_MC;
  if (holds(kAfterUnicode9, character)) return UTF8PROC_CATEGORY_CN;
  const utf8proc_category_t category = utf8proc_category(character);
  if (!holds(kAfterUnicode8, character)) return category;
  const bool is_mark = category >= UTF8PROC_CATEGORY_MN && category <= UTF8PROC_CATEGORY_ME;
  return is_mark ? UTF8PROC_CATEGORY_MC : UTF8PROC_CATEGORY_CN;
}

}  // namespace milrun::tasks
