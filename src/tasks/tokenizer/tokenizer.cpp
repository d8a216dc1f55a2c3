#include "tasks/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/files.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

using Parts = Tokenizer::Parts;

void encode_stretch(const Parts& parts, std::string_view text, bool starts_text, bool find_special, TokenIds& ids) {
  const std::string normalized = parts.normalize(text);
  for (const AddedTokenFinder::Part& part : parts.after_normalizing.split(normalized, find_special)) {
    if (part.id >= 0) {
      ids.push_back(part.id);
      continue;
    }
    const bool first = starts_text && part.text.data() == normalized.data();
    parts.split({std::string(part.text), first}, [&](const Word& word) { parts.encode_word(word.text, ids); });
  }
}

std::vector<std::string> tokens_of(const Tokenizer& tokenizer, std::span<const TokenId> ids, bool skip_special_tokens) {
  std::vector<std::string> tokens;
  for (const TokenId id : ids) {
    const std::string_view token = tokenizer.token(id);
    if (!token.empty() && !(skip_special_tokens && tokenizer.is_special(id))) tokens.emplace_back(token);
  }
  return tokens;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& path, std::string_view tokenizer_class)
    : parts_(read_tokenizer(path, tokenizer_class)) {}

Tokenizer Tokenizer::with_lower_case() const {
  Tokenizer copy = *this;
  copy.lowers_case_ = true;
  return copy;
}

TokenIds Tokenizer::encode_text(std::string_view text, bool find_special) const {
  require_utf8(text);
  TokenIds ids;
  try {
    for (const AddedTokenFinder::Part& part : parts_->before_normalizing.split(text, find_special)) {
      const bool starts_text = part.text.data() == text.data();
      if (part.id >= 0) {
        ids.push_back(part.id);
      } else if (lowers_case_) {
        encode_stretch(*parts_, unicode_lower_case(part.text), starts_text, find_special, ids);
      } else {
        encode_stretch(*parts_, part.text, starts_text, find_special, ids);
      }
    }
  } catch (const Error& error) {
    rethrow_at(parts_->path.string(), error);
  }
  return ids;
}

TokenIds Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  const TokenIds ids = encode_text(text, parts_->finds_special_tokens);
  return add_special_tokens ? with_special_tokens(ids).ids : ids;
}

TokenIds Tokenizer::encode_plain(std::string_view text) const { return encode_text(text, false); }

Encoding Tokenizer::with_special_tokens(std::span<const TokenId> first,
                                        std::optional<std::span<const TokenId>> second) const {
  Encoding encoding;
  for (const PostProcessor::Slot& slot : second ? parts_->post_processor.pair : parts_->post_processor.single) {
    const std::span<const TokenId> ids = slot.text < 0 ? std::span(&slot.id, 1) : slot.text == 0 ? first : *second;
    encoding.ids.insert(encoding.ids.end(), ids.begin(), ids.end());
    encoding.type_ids.resize(encoding.ids.size(), slot.type_id);
  }
  return encoding;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  return parts_->decode(tokens_of(*this, ids, skip_special_tokens), false);
}

std::string Tokenizer::decode_bytes(std::span<const TokenId> ids, bool skip_special_tokens) const {
  return parts_->decode(tokens_of(*this, ids, skip_special_tokens), true);
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  const std::optional<TokenId> id = parts_->added.find(token);
  return id ? id : parts_->vocabulary.find(token);
}

std::string_view Tokenizer::token(TokenId id) const {
  const std::string_view token = parts_->added.token(id);
  return token.empty() ? parts_->vocabulary.token(id) : token;
}

bool Tokenizer::is_special(TokenId id) const {
  // It is looked up by its spelling, since a vocabulary may hold that under two ids.
  const std::optional<TokenId> added = parts_->added.find(token(id));
  return added && parts_->special_ids.contains(*added);
}

TokenId Tokenizer::size() const { return std::max(parts_->vocabulary.size(), parts_->added.size()); }

std::string_view Tokenizer::special_token(std::string_view role) const {
  const auto found = parts_->roles.find(role);
  return found == parts_->roles.end() ? std::string_view() : found->second;
}

bool Tokenizer::pads_left() const { return parts_->pads_left; }

bool Tokenizer::truncates_left() const { return parts_->truncates_left; }

const std::string& Tokenizer::chat_template() const { return parts_->chat_template; }

const std::filesystem::path& Tokenizer::path() const { return parts_->path; }

std::string TextStream::push(TokenId id) {
  if (tokenizer_.token(id).empty() || tokenizer_.is_special(id)) return "";
  const size_t known = tokenizer_.decode_bytes(previous_).size();
  previous_.push_back(id);
  const std::string both = tokenizer_.decode_bytes(previous_);
  previous_ = {id};
  held_.append(both, std::min(known, both.size()));
  const size_t ready = held_.size() - unfinished_tail(held_);
  std::string text = to_valid_utf8(std::string_view(held_).substr(0, ready));
  held_.erase(0, ready);
  return text;
}

std::string TextStream::finish() { return to_valid_utf8(std::exchange(held_, "")); }

}  // namespace milrun::tasks
