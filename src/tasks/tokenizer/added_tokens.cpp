#include "tasks/tokenizer/added_tokens.h"

#include <algorithm>

#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

bool touches_word(std::string_view text, size_t begin, size_t end) {
  static const Pattern word_character = regex_pattern(R"([\w\u200C\u200D])");
  std::string neighbours;
  if (begin > 0) append_character(neighbours, previous_character(text, begin));
  if (end < text.size()) append_character(neighbours, next_character(text, end));
  return !word_character(neighbours).empty();
}

}  // namespace

AddedToken read_added_token(JsonView json, TokenId id) {
  if (json.kind() == JsonView::Kind::kString) return {std::string(json.text()), id, true};
  const bool special = json["special"].flag_or(false);
  return {std::string(json["content"].text()),
          id,
          special,
          json["normalized"].flag_or(!special),
          json["single_word"].flag_or(false),
          json["lstrip"].flag_or(false),
          json["rstrip"].flag_or(false)};
}

void AddedTokenFinder::add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty() || indices_.find(spelling)) return;
  indices_.add(spelling, tokens_.size());
  tokens_.push_back(token);
  size_t& longest = longest_[static_cast<unsigned char>(spelling[0])];
  longest = std::max(longest, spelling.size());
}

std::vector<AddedTokenFinder::Part> AddedTokenFinder::split(std::string_view text, bool find_special) const {
  std::vector<Part> parts;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    std::optional<TokenId> index;
    if (const size_t longest = longest_[static_cast<unsigned char>(text[at])]; longest > 0) {
      indices_.find_prefixes(text.substr(at), longest, [&](size_t /*length*/, TokenId found) {
        index = found;
        return true;
      });
    }
    if (!index) {
      ++at;
      continue;
    }
    const AddedToken& token = tokens_[*index];
    size_t begin = at;
    at += indices_.token(*index).size();
    if ((token.special && !find_special) || (token.single_word && touches_word(text, begin, at))) continue;
    if (token.strips_left && begin > done) begin = done + skip_spaces_back(text.substr(done), begin - done);
    if (begin > done) parts.push_back({text.substr(done, begin - done)});
    parts.push_back({{}, token.id});
    done = token.strips_right ? skip_spaces(text, std::max(at, done)) : at;
  }
  if (done < text.size()) parts.push_back({text.substr(done)});
  return parts;
}

}  // namespace milrun::tasks
