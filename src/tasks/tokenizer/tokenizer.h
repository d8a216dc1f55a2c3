// From text to token ids and back, as Hugging Face `tokenizers` does it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace milrun::tasks {

using TokenId = std::int32_t;
using TokenIds = std::vector<TokenId>;

/// What a model takes for one text or a pair.
struct Encoding {
  TokenIds ids;
  std::vector<std::int32_t> type_ids;
};

/// Immutable: any number of threads may use it, and copies are cheap. It never truncates or pads.
class Tokenizer {
 public:
  /// A tokenizer.json, a vocab.json with merges.txt beside it, or a vocab.txt. The settings of transformers beside it
  /// are read too, and `tokenizer_class` replaces the class that they name. For a folder, see `open_tokenizer`.
  explicit Tokenizer(const std::filesystem::path& path, std::string_view tokenizer_class = "");

  /// One that puts a text in lower case first, but for the special tokens in it.
  Tokenizer with_lower_case() const;

  /// `add_special_tokens` puts special tokens, such as [CLS] and [SEP], around the text. Special tokens that are
  /// spelled out in the text get their ids either way. Invalid UTF-8 is an error.
  TokenIds encode(std::string_view text, bool add_special_tokens = true) const;
  /// Adds no special tokens, and takes the spelling of one for ordinary text: for words that go inside a prompt.
  TokenIds encode_plain(std::string_view text) const;
  /// Runs the post-processor on ids that have no special tokens: one text's, or a pair's.
  Encoding with_special_tokens(std::span<const TokenId> first,
                               std::optional<std::span<const TokenId>> second = {}) const;

  /// Valid UTF-8, with U+FFFD for broken characters. Ids that have no token are left out.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = true) const;
  /// The same, but the bytes of broken characters stay as they are.
  std::string decode_bytes(std::span<const TokenId> ids, bool skip_special_tokens = true) const;

  /// The id of a token as the vocabulary spells it, such as "<|en|>".
  std::optional<TokenId> find(std::string_view token) const;
  /// Empty if the id has no token.
  std::string_view token(TokenId id) const;
  bool is_special(TokenId id) const;
  /// One more than the largest id.
  TokenId size() const;

  /// The token that the configuration names for "bos_token", "eos_token", "pad_token" and so on. Empty if none.
  std::string_view special_token(std::string_view role) const;
  /// The sides on which transformers would pad and truncate.
  bool pads_left() const;
  bool truncates_left() const;
  /// The Jinja source. Empty if there is none.
  const std::string& chat_template() const;
  /// The file that holds the vocabulary.
  const std::filesystem::path& path() const;

  struct Parts;

 private:
  TokenIds encode_text(std::string_view text, bool find_special) const;

  std::shared_ptr<const Parts> parts_;
  bool lowers_case_ = false;
};

/// Decodes ids as they come, in constant time each. Special tokens are left out.
class TextStream {
 public:
  explicit TextStream(Tokenizer tokenizer) : tokenizer_(std::move(tokenizer)) {}

  /// The valid UTF-8 that `id` adds. The start of a character is held back until its end comes.
  std::string push(TokenId id);
  /// U+FFFD if the last character never ended.
  std::string finish();

 private:
  Tokenizer tokenizer_;
  TokenIds previous_;  ///< At most one: the spacing of a token depends on whether any came before.
  std::string held_;
};

}  // namespace milrun::tasks
