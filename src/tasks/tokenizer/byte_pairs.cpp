// Byte-pair encoding: start from characters, and join neighbours in the order of the merges.
#include <algorithm>
#include <numeric>
#include <queue>
#include <string>
#include <tuple>
#include <vector>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"
#include "tasks/tokenizer/word_models.h"

namespace milrun::tasks {
namespace {

class BytePairModel {
 public:
  BytePairModel(JsonView options, const Vocabulary& vocabulary, std::span<const Merge> merges)
      : vocabulary_(&vocabulary),
        prefix_(options["continuing_subword_prefix"].text_or("")),
        suffix_(options["end_of_word_suffix"].text_or("")),
        unknown_(options["unk_token"].text_or("")),
        fuse_unknown_(options["fuse_unk"].flag_or(false)),
        byte_fallback_(options["byte_fallback"].flag_or(false)),
        whole_words_first_(options["ignore_merges"].flag_or(false)) {
    const JsonView dropout = options["dropout"];
    if (!dropout.is_null() && dropout.digits().find_first_not_of("0.") != std::string_view::npos) {
      fail("it has a dropout of {}, which makes the ids random; set it to null", dropout.digits());
    }
    read_rules(merges);
  }

  void operator()(std::string_view word, TokenIds& ids) const {
    if (const auto whole = whole_words_first_ ? vocabulary_->find(word) : std::nullopt) return ids.push_back(*whole);
    const size_t start = ids.size();
    append_characters(word, ids);
    ids.resize(start + merge(std::span(ids).subspan(start)));
  }

 private:
  struct Rule {
    TokenId left;
    TokenId right;
    std::int32_t rank;
    TokenId joined;
  };

  void read_rules(std::span<const Merge> merges) {
    const auto id_of = [&](std::string_view token) {
      const std::optional<TokenId> id = vocabulary_->find(token);
      if (!id)
        fail("merge {} needs '{}', which the vocabulary lacks", rules_.size() + 1, to_valid_utf8(token.substr(0, 80)));
      return *id;
    };
    first_rule_.resize(vocabulary_->size() + 1);
    rules_.reserve(merges.size());
    std::string joined;
    for (const auto& [left, right] : merges) {
      joined.assign(left).append(right.substr(std::min(prefix_.size(), right.size())));
      rules_.push_back({id_of(left), id_of(right), static_cast<std::int32_t>(rules_.size()), id_of(joined)});
      ++first_rule_[rules_.back().left + 1];
    }
    // Of a pair that is listed twice, the later counts.
    std::ranges::sort(rules_, [](const Rule& a, const Rule& b) {
      return std::tie(a.left, a.right, b.rank) < std::tie(b.left, b.right, a.rank);
    });
    std::partial_sum(first_rule_.begin(), first_rule_.end(), first_rule_.begin());
  }

  const Rule* find_rule(TokenId left, TokenId right) const {
    const Rule* end = rules_.data() + first_rule_[left + 1];
    const Rule* rule = std::ranges::lower_bound(rules_.data() + first_rule_[left], end, right, {}, &Rule::right);
    return rule != end && rule->right == right ? rule : nullptr;
  }

  void append_characters(std::string_view word, TokenIds& ids) const {
    std::optional<TokenId> unknown;  // Not yet appended, as the next unknown may fuse with it.
    std::string symbol;
    for (size_t at = 0; at < word.size();) {
      const size_t begin = at;
      next_character(word, at);
      symbol.assign(word, begin, at - begin);
      if (begin > 0 && !prefix_.empty()) symbol.insert(0, prefix_);
      if (at == word.size()) symbol += suffix_;
      if (const std::optional<TokenId> id = vocabulary_->find(symbol)) {
        if (unknown) ids.push_back(*std::exchange(unknown, std::nullopt));
        ids.push_back(*id);
      } else if (!(byte_fallback_ && append_byte_tokens(symbol, *vocabulary_, ids)) && !unknown_.empty()) {
        if (unknown && !fuse_unknown_) ids.push_back(*unknown);
        unknown = vocabulary_->find(unknown_);
        if (!unknown) fail("the text needs the token '{}', which the vocabulary lacks", unknown_);
      }
    }
    if (unknown) ids.push_back(*unknown);
  }

  /// Works in place, and returns how many symbols are left. The heap keeps a long word from taking quadratic time.
  size_t merge(std::span<TokenId> symbols) const {
    const auto count = static_cast<std::int64_t>(symbols.size());
    if (count < 2) return count;
    struct Link {
      std::int64_t previous;
      std::int64_t next;
    };
    std::vector<Link> links(count);
    using Candidate = std::tuple<std::int32_t, std::int64_t, TokenId>;  // Rank, position and result.
    std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> candidates;
    const auto rule_at = [&](std::int64_t at) {
      const bool has_pair = at >= 0 && symbols[at] >= 0 && links[at].next < count;
      return has_pair ? find_rule(symbols[at], symbols[links[at].next]) : nullptr;
    };
    const auto consider = [&](std::int64_t at) {
      if (const Rule* rule = rule_at(at)) candidates.emplace(rule->rank, at, rule->joined);
    };
    for (std::int64_t at = 0; at < count; ++at) {
      links[at] = {at - 1, at + 1};
      consider(at);
    }
    while (!candidates.empty()) {
      const auto [rank, at, joined] = candidates.top();
      candidates.pop();
      const Rule* rule = rule_at(at);
      if (rule == nullptr || rule->joined != joined) continue;
      const std::int64_t right = links[at].next;
      symbols[at] = joined;
      symbols[right] = -1;
      links[at].next = links[right].next;
      if (links[at].next < count) links[links[at].next].previous = at;
      consider(links[at].previous);
      consider(at);
    }
    return std::remove(symbols.begin(), symbols.end(), -1) - symbols.begin();
  }

  const Vocabulary* vocabulary_;
  std::string prefix_;
  std::string suffix_;
  std::string unknown_;
  bool fuse_unknown_;
  bool byte_fallback_;
  bool whole_words_first_;
  std::vector<Rule> rules_;               ///< Sorted by their pairs.
  std::vector<std::int32_t> first_rule_;  ///< For each left token.
};

}  // namespace

WordModel byte_pair_model(JsonView options, const Vocabulary& vocabulary, std::span<const Merge> merges) {
  return BytePairModel(options, vocabulary, merges);
}

}  // namespace milrun::tasks
