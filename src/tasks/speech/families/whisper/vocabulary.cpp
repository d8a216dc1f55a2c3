#include "tasks/speech/families/whisper/vocabulary.h"

#include <string_view>

#include "core/error.h"
#include "core/json.h"
#include "core/place.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::tasks::whisper {
namespace {

// There are three vocabularies, and the models that share one share their tokenizer.
constexpr std::int64_t kEnglishSize = 51864;
constexpr std::int64_t kLargeV3Size = 51866;

std::string repository_for(std::int64_t size) {
  if (size == kEnglishSize) return "openai/whisper-tiny.en";
  return size == kLargeV3Size ? "openai/whisper-large-v3" : "openai/whisper-tiny";
}

TokenIds read_suppressed(const ModelFolder& folder, TokenId end) {
  for (const char* file : {"generation_config.json", "config.json"}) {
    if (!folder.has(file)) continue;
    const JsonDocument config = JsonDocument::read(folder.fetch(file));
    const JsonView list = config["suppress_tokens"];
    if (list.is_null()) continue;
    TokenIds tokens;
    at_place(folder.name_of(file), [&] {
      for (const JsonView& element : list.elements()) {
        const std::int64_t token = element.integer();
        if (token >= 0 && token < end) tokens.push_back(static_cast<TokenId>(token));
      }
    });
    return tokens;
  }
  return {};
}

}  // namespace

Vocabulary::Vocabulary(const SpeechBundle& bundle, std::int64_t logits, std::int64_t timestamps)
    : tokenizer(find_tokenizer({bundle.tokenizer, bundle.folder, {}, repository_for(logits)})),
      size(static_cast<TokenId>(logits)) {
  const auto misfit = [&](const std::string& cause) {
    fail("{} does not fit {}: {}; give the tokenizer of {} with --tokenizer", tokenizer.path().string(),
         bundle.folder.name_of(), cause, repository_for(logits));
  };
  TokenId last = 0;
  const auto next = [&](std::string_view name) {
    const std::optional<TokenId> token = tokenizer.find(name);
    if (!token || *token <= last) misfit(fmt::format("it lacks the token {}, or has it out of order", name));
    return last = *token;
  };
  end = next("<|endoftext|>");
  start = next("<|startoftranscript|>");
  translate = next("<|translate|>");
  transcribe = next("<|transcribe|>");
  previous = next("<|startofprev|>");
  no_speech = next(tokenizer.find("<|nocaptions|>") ? "<|nocaptions|>" : "<|nospeech|>");
  no_timestamps = next("<|notimestamps|>");
  if (const std::int64_t expected = no_timestamps + 1 + timestamps; expected != logits) {
    misfit(fmt::format("it is for {} logits, and TextDecoder gives {}", expected, logits));
  }
  first_timestamp = no_timestamps + 1;

  for (TokenId token = start + 1; token < translate && logits != kEnglishSize; ++token) {
    const std::string_view name = tokenizer.token(token);
    if (name.size() > 4) languages.emplace(name.substr(2, name.size() - 4), token);
  }
  if (const TokenIds tokens = tokenizer.encode_plain(" "); tokens.size() == 1 && tokens[0] < end) space = tokens[0];
  suppressed = read_suppressed(bundle.folder, end);
}

std::string Vocabulary::bytes_of(std::span<const TokenId> tokens) const {
  std::string bytes;
  // One at a time, so that the bytes of a text are those of its tokens, whatever the tokenizer would tidy.
  for (const TokenId& token : tokens) {
    if (token < end) bytes += tokenizer.decode_bytes({&token, 1});
  }
  return bytes;
}

}  // namespace milrun::tasks::whisper
