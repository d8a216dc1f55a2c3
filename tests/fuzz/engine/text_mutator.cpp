#include "fuzz/engine/text_mutator.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

namespace milrun::fuzz {
namespace {

constexpr size_t kLongestPhrase = 600;
constexpr size_t kMostPhrasesAPlace = 400;

enum Change : std::uint8_t { kNumber, kNumberEverywhere, kWord, kValue, kList };
constexpr Change kChanges[] = {
    kNumber, kNumber, kNumber, kNumberEverywhere, kNumberEverywhere, kWord, kWord, kValue, kValue, kList, kList, kList};

std::string other_number(std::string_view token, Random& random) {
  constexpr std::string_view kSmall[] = {"0", "0", "0", "1", "1", "-1", "-1", "2", "3", "4", "5", "-2", "-5", "8"};
  constexpr std::string_view kMedium[] = {"15", "16", "17", "31", "32", "33", "64", "65", "128", "257", "513", "1025"};
  constexpr std::string_view kHuge[] = {
      "65536",       "1000000",     "1073741824", "2147483646",          "2147483647",
      "-2147483647", "-2147483648", "4294967296", "9223372036854775807", "1099511627776"};
  constexpr std::string_view kReal[] = {"0.0", "-0.5", "0.5",  "1.0",   "2.5",   "1e-30", "1e-7", "65504.0",
                                        "3e9", "-3e9", "1e30", "-1e30", "1e300", "inf",   "-inf", "nan"};
  if (token.find('.') != std::string_view::npos || random.one_in(30)) return std::string(random.among(kReal));
  const size_t kind = random.below(10);
  if (kind < 4) return std::string(random.among(kSmall));
  if (kind < 5) return std::string(random.among(kMedium));
  if (kind < 8) return std::string(random.among(kHuge));
  std::int32_t value = 0;
  std::from_chars(token.data(), token.data() + token.size(), value);
  const std::int64_t wide = value;
  const std::int64_t neighbours[] = {wide - 1, wide + 1, wide * 2, -wide};
  return std::to_string(random.among(neighbours));
}

std::string other_size(std::string_view token, Random& random) {
  const std::string number = other_number(token, random);
  return number[0] == '-' && token.find('.') == std::string_view::npos ? number.substr(1) : number;
}

bool is_dimension(const Tokens& tokens, int at) { return tokens[tokens.opener_of(at) - 3] == "<"; }

/// What only names something: a value, or a place in a weight file.
bool is_reference(const Tokens& tokens, int at) {
  const bool is_value = tokens.is_word(at) && (tokens[at - 1] == ">" || tokens[at + 1] == ")" || tokens[at + 1] == ",");
  const bool is_flag_or_type = tokens[at] == "true" || tokens[at] == "false" || tokens[at - 1] == "<";
  return (is_value && !is_flag_or_type) || tokens[tokens.opener_of(at) - 1] == "BLOBFILE" || tokens[at] == "BLOBFILE" ||
         tokens[at - 4] == "path" || tokens[at - 4] == "offset";
}

bool starts_value(const Tokens& tokens, int at) { return tokens[at - 1] == "=" || tokens[at - 1] == ":"; }

bool starts_item(const Tokens& tokens, int at) { return tokens.opens(at - 1) || tokens[at - 1] == ","; }

bool starts_statement(const Tokens& tokens, int at) {
  return tokens[tokens.end_of_phrase(at)] == ";" && (tokens[at - 1] == ";" || tokens[at - 1] == "{");
}

bool is_word_or_string(const Tokens& tokens, int at) { return tokens.is_word(at) || tokens[at].starts_with('"'); }

std::string place_after(const Tokens& tokens, int at) {
  return "after " + std::string(tokens[at - 2]).append(tokens[at - 1]);
}

std::string place_before(const Tokens& tokens, int at) {
  return "before " + std::string(tokens[at + 1]).append(tokens[at + 2]);
}

std::string place_of_value(const Tokens& tokens, int at) { return "value of " + std::string(tokens[at - 2]); }

/// A list is known by the op or the key before it.
std::string place_of_item(const Tokens& tokens, int at) {
  const int opener = tokens.opener_of(at);
  return "in " + std::string(tokens[opener - (starts_value(tokens, opener) ? 2 : 1)]).append(tokens[opener]);
}

}  // namespace

void TextMutator::learn(std::string_view text) {
  const Tokens tokens(text);
  for (int at = 0; at < tokens.size(); ++at) {
    if (is_word_or_string(tokens, at)) {
      remember(place_after(tokens, at), tokens[at]);
      remember(place_before(tokens, at), tokens[at]);
    }
    const auto phrase = [&] { return tokens.text_of(at, tokens.end_of_phrase(at)); };
    if (starts_value(tokens, at)) remember(place_of_value(tokens, at), phrase());
    if (tokens[at] != "func" && starts_statement(tokens, at)) {
      // Each op is as likely as any other, however many seeds have it.
      const std::string_view head = phrase().substr(0, phrase().find('('));
      const std::string place = "op " + std::string(head.substr(head.rfind(' ') + 1));
      if (!phrases_.contains(place)) remember(";", phrase());
      remember(place, "seen");
    } else if (starts_item(tokens, at) && !tokens.is_number(at)) {
      remember(place_of_item(tokens, at), phrase());
    }
  }
}

void TextMutator::remember(const std::string& place, std::string_view phrase) {
  if (phrase.empty() || phrase.size() > kLongestPhrase) return;
  std::vector<std::string>& known = phrases_[place];
  if (known.size() < kMostPhrasesAPlace && std::ranges::find(known, phrase) == known.end()) known.emplace_back(phrase);
}

std::string TextMutator::recall(const std::string& place, Random& random) const {
  const auto found = phrases_.find(place);
  return found == phrases_.end() ? "" : random.among(found->second);
}

std::string TextMutator::mutate(std::string_view text, Random& random) const {
  constexpr int kTries = 200;
  constexpr int kHeaderTokens = 7;
  const Tokens tokens(text);
  size_t kind = 0;
  for (int i = 0; i < kTries && tokens.size() > 0; ++i) {
    if (i % (kTries / 4) == 0) kind = random.among(kChanges);
    const auto at = static_cast<int>(random.below(tokens.size()));
    if (tokens[0] == "program" && (at < kHeaderTokens || is_reference(tokens, at))) continue;
    std::string changed = change_at(tokens, at, kind, random);
    if (!changed.empty() && changed != text) return changed;
  }
  return std::string(text);
}

std::string TextMutator::change_at(const Tokens& tokens, int at, size_t kind, Random& random) const {
  if (kind == kNumber || kind == kNumberEverywhere) {
    if (!tokens.is_number(at)) return "";
    if (is_dimension(tokens, at) && random.one_in(8)) return tokens.replaced(at, at + 1, "?");
    const bool is_size = kind == kNumberEverywhere || is_dimension(tokens, at);
    const std::string number = is_size ? other_size(tokens[at], random) : other_number(tokens[at], random);
    if (kind == kNumber) return tokens.replaced(at, at + 1, number);
    int first = 0;
    while (tokens[first] != tokens[at]) ++first;
    return tokens.replaced_everywhere(first, number);
  }
  if (kind == kList) return starts_item(tokens, at) ? change_list(tokens, at, random) : "";
  if (kind == kValue) {
    const std::string value = starts_value(tokens, at) ? recall(place_of_value(tokens, at), random) : "";
    return value.empty() ? "" : tokens.replaced(at, tokens.end_of_phrase(at), value);
  }
  if (!is_word_or_string(tokens, at) || tokens[at + 1] == "<") return "";
  const std::string word =
      recall(tokens[at + 1] == "(" || random.one_in(4) ? place_before(tokens, at) : place_after(tokens, at), random);
  if (word.empty()) return "";
  return random.one_in(3) ? tokens.replaced_everywhere(at, word) : tokens.replaced(at, at + 1, word);
}

std::string TextMutator::change_list(const Tokens& tokens, int item, Random& random) const {
  const int opener = tokens.opener_of(item);
  const int end = tokens.end_of_phrase(item);
  if (tokens[opener] == "<" || tokens[end] == ";") return "";
  const std::string own(tokens.text_of(item, end));
  if (random.one_in(3) && !own.empty()) {
    const bool is_last = tokens[end] != ",";
    return tokens.replaced(is_last && item > opener + 1 ? item - 1 : item, is_last ? end : end + 1, "");
  }
  // A lone operand, as in fp32(1), makes no list.
  if (tokens[opener] == "(" && tokens[item + 1] != "=" && tokens[opener - 1] != "=") return "";
  std::string added = tokens.is_number(item) || own.empty()
                          ? (is_dimension(tokens, item) ? other_size : other_number)(own, random)
                          : "";
  if (added.empty()) added = recall(place_of_item(tokens, item), random);
  if (added.empty() || (tokens[item + 1] != "=" && random.one_in(3))) added = own;
  return tokens.replaced(item, item, own.empty() ? added : added + ", ");
}

}  // namespace milrun::fuzz
