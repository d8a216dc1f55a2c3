// The Unigram model: of all ways to split a word, the one whose scores add up to most.
#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <vector>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"
#include "tasks/tokenizer/word_models.h"

namespace milrun::tasks {
namespace {

/// `tokenizers` rounds the digits to a double and then scales them, which can miss the nearest double by one ulp.
/// That ulp decides between splits that tie, such as those of "aaa".
double read_score(JsonView json) {
  const std::string_view text = json.digits();
  const std::string_view mantissa = text.substr(0, text.find_first_of("eE"));
  int exponent = 0;
  if (mantissa.size() < text.size()) {
    const std::string_view rest = text.substr(mantissa.size() + (text[mantissa.size() + 1] == '+' ? 2 : 1));
    std::from_chars(rest.data(), rest.data() + rest.size(), exponent);
    exponent = std::clamp(exponent, -400, 400);
  }
  std::uint64_t digits = 0;
  bool in_fraction = false;
  for (const char symbol : mantissa.substr(mantissa.starts_with('-') ? 1 : 0)) {
    if (symbol < '0' || symbol > '9') {
      in_fraction = true;
    } else if (digits < UINT64_MAX / 10) {
      digits = digits * 10 + (symbol - '0');
      if (in_fraction) --exponent;
    } else if (!in_fraction) {
      ++exponent;
    }
  }
  const double scale = std::pow(10.0, std::abs(exponent));
  const double size = exponent < 0 ? digits / scale : digits * scale;
  return mantissa.starts_with('-') ? -size : size;
}

class UnigramModel {
 public:
  UnigramModel(JsonView json, Vocabulary& vocabulary)
      : vocabulary_(&vocabulary), byte_fallback_(json["byte_fallback"].flag_or(false)) {
    for (const JsonView& entry : json["vocab"].elements()) {
      const std::vector<JsonView> parts = entry.elements();
      if (parts.size() != 2) fail("entry {} of 'vocab' is not a token and its score", scores_.size());
      const std::string_view token = parts[0].text();
      vocabulary.add(token, scores_.size());
      scores_.push_back(read_score(parts[1]));
      if (token.empty()) continue;
      size_t& longest = longest_[static_cast<unsigned char>(token[0])];
      longest = std::max(longest, token.size());
    }
    if (scores_.empty()) fail("its 'vocab' is empty");
    if (!json["unk_id"].is_null()) unknown_ = read_id(json["unk_id"]);
    if (unknown_ >= vocabulary.size()) fail("its unk_id, {}, is not in the vocabulary", unknown_);
    unknown_score_ = std::ranges::min(scores_) - 10;
  }

  void operator()(std::string_view word, TokenIds& ids) const {
    const std::vector<Path> best = best_paths(word);
    std::vector<std::string_view> pieces;
    for (size_t end = word.size(); end > 0;) {
      size_t begin = best[end].from;
      while (best[end].id == unknown_ && begin > 0 && best[begin].id == unknown_) begin = best[begin].from;
      pieces.push_back(word.substr(begin, end - begin));
      end = begin;
    }
    std::ranges::reverse(pieces);
    for (const std::string_view piece : pieces) {
      if (const std::optional<TokenId> id = vocabulary_->find(piece)) {
        ids.push_back(*id);
      } else if (!byte_fallback_ || !append_byte_tokens(piece, *vocabulary_, ids)) {
        if (unknown_ < 0) fail("it has no token for '{}', and no unk_id", to_valid_utf8(piece.substr(0, 80)));
        ids.push_back(unknown_);
      }
    }
  }

 private:
  /// The best way to a position, and its last token.
  struct Path {
    double score = 0;
    size_t from = SIZE_MAX;
    TokenId id = 0;
  };

  std::vector<Path> best_paths(std::string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t from = 0, next = 0; from < word.size(); from = next) {
      next_character(word, next);
      const auto offer = [&](size_t end, TokenId id, double score) {
        score += best[from].score;
        if (best[end].from == SIZE_MAX || score > best[end].score) best[end] = {score, from, id};
      };
      const size_t longest = longest_[static_cast<unsigned char>(word[from])];
      bool knows_character = false;
      vocabulary_->find_prefixes(word.substr(from), longest, [&](size_t length, TokenId id) {
        offer(from + length, id, scores_[id]);
        knows_character = from + length == next;
        return knows_character;
      });
      if (!knows_character) offer(next, unknown_, unknown_score_);
    }
    return best;
  }

  const Vocabulary* vocabulary_;
  bool byte_fallback_;
  std::vector<double> scores_;
  std::array<size_t, 256> longest_ = {};  ///< Of the tokens that start with each byte.
  TokenId unknown_ = -1;
  double unknown_score_ = 0;
};

}  // namespace

WordModel unigram_model(JsonView json, Vocabulary& vocabulary) { return UnigramModel(json, vocabulary); }

}  // namespace milrun::tasks
