#include "tasks/language/generation_config.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"
#include "tasks/tokenizer/vocabulary.h"

namespace milrun::tasks {
namespace {

using Kind = JsonView::Kind;

/// A setting that changes the text, and that milrun cannot follow.
struct Unsupported {
  std::string_view key;
  double neutral = 0;  ///< As a number, this value turns it off.
  bool only_sampling = false;
};

constexpr Unsupported kUnsupported[] = {
    {"num_beams", 1},
    {"penalty_alpha"},
    {"dola_layers"},
    {"constraints"},
    {"force_words_ids"},
    {"forced_decoder_ids"},
    {"sequence_bias"},
    {"guidance_scale", 1},
    {"encoder_repetition_penalty", 1},
    {"encoder_no_repeat_ngram_size"},
    {"exponential_decay_length_penalty"},
    {"watermarking_config"},
    {"token_healing"},
    {"max_time"},
    {"typical_p", 1, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"top_h", 0, true},
};

bool is_set(JsonView value, double neutral) {
  if (value.kind() == Kind::kNumber) return value.number() != neutral;
  if (value.kind() == Kind::kBool) return value.flag_or(false);
  return value.kind() == Kind::kArray ? !value.elements().empty() : !value.is_null();
}

TokenIds read_ids(JsonView json) {
  TokenIds ids;
  for (const JsonView id : json.as_list()) ids.push_back(read_id(id));
  return ids;
}

template <class T>
void fill(std::optional<T>& option, JsonView value) {
  if (option || value.is_null()) return;
  if constexpr (std::is_integral_v<T>) {
    option = value.integer();
  } else {
    option = value.number();
  }
}

void fill_sampling(SamplingOptions& sampling, JsonView file) {
  const bool file_samples = file["do_sample"].flag_or(false);
  if (sampling.temperature == 0 || (!file_samples && sampling.effective_temperature() == 0)) return;
  fill(sampling.temperature, file["temperature"]);
  if (!sampling.temperature) sampling.temperature = 1;
  // transformers draws from 50 tokens unless it is told otherwise, and 0 tells it to draw from all.
  const std::int64_t top_k = file["top_k"].integer_or(file_samples ? 50 : 0);
  if (!sampling.top_k && top_k > 0) sampling.top_k = top_k;
  fill(sampling.top_p, file["top_p"]);
  fill(sampling.min_p, file["min_p"]);
}

void fill_max_tokens(std::optional<std::int64_t>& max_tokens, JsonView file, std::int64_t prompt_tokens) {
  fill(max_tokens, file["max_new_tokens"]);
  // Older files spell out every default of transformers, and this one is no choice of the model's authors.
  constexpr std::int64_t kLibraryDefault = 20;
  const std::int64_t length = file["max_length"].integer_or(kLibraryDefault);
  if (max_tokens || length == kLibraryDefault) return;
  if (length <= prompt_tokens) {
    fail_input("its max_length is {}, and the prompt has {} tokens; set --max-tokens", length, prompt_tokens);
  }
  max_tokens = length - prompt_tokens;
}

LogitsProcessor read_processor(JsonView file, std::int64_t prompt_tokens) {
  LogitsProcessor processor;
  processor.no_repeat_ngram_size = file["no_repeat_ngram_size"].integer_or(0);
  for (const JsonView word : file["bad_words_ids"].elements()) processor.bad_words.push_back(read_ids(word));
  std::erase(processor.bad_words, TokenIds());
  processor.suppressed = read_ids(file["suppress_tokens"]);
  processor.suppressed_first = read_ids(file["begin_suppress_tokens"]);
  processor.min_tokens =
      file["min_new_tokens"].integer_or(std::max(file["min_length"].integer_or(0), prompt_tokens) - prompt_tokens);
  if (prompt_tokens == 1) processor.forced_first = read_ids(file["forced_bos_token_id"]);
  processor.forced_last = read_ids(file["forced_eos_token_id"]);
  return processor;
}

Decoding complete(GenerateOptions options, JsonView file, std::int64_t prompt_tokens) {
  fill_sampling(options.sampling, file);
  fill_max_tokens(options.max_tokens, file, prompt_tokens);
  fill(options.repetition_penalty, file["repetition_penalty"]);
  if (options.stop.empty()) {
    for (const JsonView text : file["stop_strings"].as_list()) options.stop.emplace_back(text.text());
  }
  options.check();
  for (const auto& [key, neutral, only_sampling] : kUnsupported) {
    if (is_set(file[key], neutral) && (!only_sampling || options.sampling.effective_temperature() > 0))
      fail("it sets '{}', which is not supported", key);
  }
  Decoding decoding = {options.max_tokens, options.sampling, std::move(options.stop),
                       read_processor(file, prompt_tokens)};
  decoding.processor.repetition_penalty = options.repetition_penalty.value_or(1);
  decoding.processor.max_tokens = options.max_tokens.value_or(0);
  return decoding;
}

}  // namespace

void GenerateOptions::check() const {
  sampling.check();
  if (max_tokens && *max_tokens < 1) fail_input("the most tokens to make is {}; expected 1 or more", *max_tokens);
  if (repetition_penalty && !(*repetition_penalty > 0 && std::isfinite(*repetition_penalty)))
    fail_input("the repetition penalty is {}; expected above 0", *repetition_penalty);
  for (const std::string& text : stop) {
    if (text.empty() || valid_utf8_length(text) < text.size()) fail_input("a stop text is empty, or not valid UTF-8");
  }
}

GenerationConfig::GenerationConfig(std::span<const ModelFolder> folders) {
  for (const std::string file : {"generation_config.json", "config.json"}) {
    const auto folder = std::ranges::find_if(folders, [&](const ModelFolder& each) { return each.has(file); });
    if (folder == folders.end()) continue;
    name_ = folder->name_of(file);
    file_ = JsonDocument::read(folder->fetch(file));
    return;
  }
}

Decoding GenerationConfig::decoding_for(const GenerateOptions& given, std::int64_t prompt_tokens) const {
  given.check();
  try {
    return complete(given, given.use_generation_config ? file_.root() : JsonView(), prompt_tokens);
  } catch (const Error& error) {
    throw Error(error.kind(),
                fmt::format("{}: {}. To go without its settings, add --no-generation-config", name_, error.what()));
  }
}

}  // namespace milrun::tasks
