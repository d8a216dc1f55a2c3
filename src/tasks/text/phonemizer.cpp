#include "tasks/text/phonemizer.h"

#include <algorithm>
#include <vector>

#include "core/error.h"
#include "tasks/tokenizer/lookup.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

// ByT5's ids: padding, end and unknown, then the bytes, then spare ones.
constexpr TokenId kFirstByte = 3;
constexpr std::int64_t kByteVocabulary = 384;

constexpr std::string_view kCharsiuLanguages =
    " ady afr amh ang ara arg arm-e arm-w aze bak bel bos bul bur cat cze dan dut egy eng-uk eng-us enm epo est eus fas"
    " fin fra fra-qu geo ger gle glg grc gre hbs-cyrl hbs-latn hin hun ice ido ina ind isl ita jpn kaz khm kor kur"
    " lat-clas lat-eccl lit ltz mac mlt mri msa nan nob ori pap pol por-bz por-po ron rus san slk slo slv sme snd spa"
    " spa-latin spa-me sqi srp swa swe syc tam tat tgl tha tts tuk tur uig ukr urd uzb vie-c vie-n vie-s wel-nw wel-sw"
    " yue zho-s zho-t ";

std::vector<std::string_view> words_of(std::string_view text) {
  static const Pattern word = regex_pattern(R"(\S+)");
  std::vector<std::string_view> words;
  for (const Match& match : word(text)) words.push_back(text.substr(match.begin, match.end - match.begin));
  return words;
}

}  // namespace

Phonemizer::Phonemizer(const TextBundle& bundle) : Phonemizer(bundle, ModelFolder(bundle.name)) {}

Phonemizer::Phonemizer(const TextBundle& bundle, const ModelFolder& folder)
    : model_(folder, bundle.options), truncate_(bundle.truncate) {
  if (!bundle.tokenizer.empty() || !tokenizer_file_in(folder).empty() || model_.vocabulary_size() > kByteVocabulary) {
    tokenizer_ =
        find_tokenizer({bundle.tokenizer, folder, model_.encoder().info().metadata, "", bundle.tokenizer_class});
  }
}

Decoding Phonemizer::decoding_for(const PhonemizeOptions& options) const {
  return model_.decoding_for({.max_tokens = options.max_tokens > 0 ? std::optional(options.max_tokens) : std::nullopt,
                              .use_generation_config = options.use_generation_config});
}

std::string Phonemizer::check(const PhonemizeOptions& options) const {
  if (options.max_tokens < 0) fail_input("the limit on tokens is {}; expected a positive number", options.max_tokens);
  decoding_for(options);
  const std::string& code = options.language;
  if (code.empty()) return "";
  if (code.find_first_not_of("abcdefghijklmnopqrstuvwxyz-") != std::string::npos || code.find('-') < 3 ||
      code.size() < 3) {
    fail_input("'{}' is not a language code such as eng-us, spa, fra or ger", to_valid_utf8(code));
  }
  if (tokenizer_ || kCharsiuLanguages.find(" " + code + " ") != std::string_view::npos) return "";
  return fmt::format("CharsiuG2P was not trained on '{}'; its codes are{}", code,
                     kCharsiuLanguages.substr(0, kCharsiuLanguages.size() - 1));
}

TokenIds Phonemizer::encode(std::string_view prefix, std::string_view text) const {
  const std::string whole = std::string(prefix).append(text);
  TokenIds ids;
  if (tokenizer_) {
    ids = tokenizer_->encode(whole, false);
    require_known_ids(ids, model_.vocabulary_size(), *tokenizer_);
  } else {
    for (const unsigned char byte : whole) ids.push_back(byte + kFirstByte);
  }
  const std::int64_t special_count = tokenizer_ ? std::ssize(tokenizer_->with_special_tokens({}).ids) : 0;
  std::int64_t room = model_.longest_input() - special_count;
  if (std::ssize(ids) > room) {
    if (!truncate_ || room <= std::ssize(prefix)) {
      fail_input("the {} has {} {}, and the model takes at most {}; shorten it, or allow --truncate",
                 prefix.empty() ? "text" : "word with its language code", ids.size() + special_count,
                 tokenizer_ ? "tokens" : "bytes", model_.longest_input());
    }
    while (!tokenizer_ && !starts_character(whole[room])) --room;
    if (tokenizer_ && tokenizer_->truncates_left() && prefix.empty()) ids.erase(ids.begin(), ids.end() - room);
    ids.resize(room);
  }
  return tokenizer_ ? tokenizer_->with_special_tokens(ids).ids : ids;
}

std::string Phonemizer::decode(const TokenIds& ids) const {
  if (tokenizer_) return tokenizer_->decode(ids);
  std::string bytes;
  for (const TokenId id : ids) {
    if (id >= kFirstByte && id < kFirstByte + 256) bytes.push_back(static_cast<char>(id - kFirstByte));
  }
  return to_valid_utf8(bytes);
}

Phonemes Phonemizer::phonemize(std::string_view text, const PhonemizeOptions& options,
                               const Cancelled& cancelled) const {
  check(options);
  const std::string canonical = canonical_text(text);
  const std::string language = options.language.empty() && !tokenizer_ ? "eng-us" : options.language;
  std::vector<std::string_view> parts = words_of(canonical);
  if (language.empty() && !parts.empty()) parts = {canonical};
  // All are encoded first, so that a word that is too long is reported before any work is done.
  std::vector<TokenIds> inputs;
  inputs.reserve(parts.size());
  for (const std::string_view part : parts)
    inputs.push_back(encode(language.empty() ? "" : "<" + language + ">: ", part));

  const Decoding decoding = decoding_for(options);
  Phonemes phonemes;
  for (const TokenIds& input : inputs) {
    const Decoded decoded = model_.decode(input, decoding, cancelled);
    if (&input != inputs.data()) phonemes.text += ' ';
    phonemes.text += decode(decoded.ids);
    phonemes.tokens.insert(phonemes.tokens.end(), decoded.ids.begin(), decoded.ids.end());
    phonemes.finished = phonemes.finished && decoded.finished;
  }
  return phonemes;
}

}  // namespace milrun::tasks
