#include "tasks/tokenizer/files.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "tasks/tokenizer/settings.h"
#include "tasks/tokenizer/unicode.h"
#include "tasks/tokenizer/vocabulary_files.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;
using Parts = Tokenizer::Parts;
using enum TokenizerFamily;

// A tokenizer.json disagrees with the settings beside it only if transformers 4 saved them, as 5 writes its settings
// into that file. So a setting replaces a stage for the classes in which transformers 4 lets it.

/// The stages that transformers makes of Llama's SentencePiece model.
void set_llama_prefix(Parts& parts, bool add_prefix_space, bool legacy) {
  constexpr std::string_view kPrepend = R"({"type": "Prepend", "prepend": "▁"},)";
  constexpr std::string_view kStrip = R"(, {"type": "Strip", "content": " ", "start": 1})";
  const JsonDocument stages(fmt::format(
      R"({{"normalizer": {{"type": "Sequence", "normalizers": [
             {} {{"type": "Replace", "pattern": {{"String": " "}}, "content": "▁"}}]}},
           "pre_tokenizer": {{"type": "Metaspace", "replacement": "▁", "prepend_scheme": "{}", "split": false}},
           "decoder": {{"type": "Sequence", "decoders": [
             {{"type": "Replace", "pattern": {{"String": "▁"}}, "content": " "}}, {{"type": "ByteFallback"}},
             {{"type": "Fuse"}} {}]}}}})",
      add_prefix_space && legacy ? kPrepend : "", add_prefix_space && !legacy ? "first" : "never",
      add_prefix_space ? kStrip : ""));
  parts.normalize = read_normalizer(stages["normalizer"]);
  parts.split = read_pre_tokenizer(stages["pre_tokenizer"]);
  parts.decode = read_decoder(stages["decoder"]);
}

void apply_text_settings(Parts& parts, JsonView file, const TokenizerSettings& settings) {
  const JsonView prefix = settings["add_prefix_space"];
  switch (settings.family) {
    case kBert:
    case kBertWords:
    case kMpnet:
      if (file["normalizer"]["type"].text_or("") == "BertNormalizer")
        parts.normalize = bert_normalizer(settings, true, file["normalizer"]["clean_text"].flag_or(true));
      break;
    case kBlenderbot:
    case kDeberta:
    case kGpt2:
    case kGptNeox:
    case kRoberta:
    case kWhisper:
      if (file["pre_tokenizer"]["type"].text_or("") == "ByteLevel")
        parts.split = read_pre_tokenizer(file["pre_tokenizer"], prefix.flag_or(false));
      break;
    case kBloom:
    case kCohere:
      if (prefix.flag_or(false)) parts.split = read_pre_tokenizer(file["pre_tokenizer"], true);
      break;
    case kLlama:
      // Byte-level tokenizers borrow this class too.
      if (!prefix.is_null() && file["model"]["byte_fallback"].flag_or(false))
        set_llama_prefix(parts, prefix.flag_or(true), settings["legacy"].flag_or(true));
      break;
    default:
      break;
  }
}

/// Each text gets its own start and end.
void apply_bos_and_eos(Parts& parts, JsonView file, const TokenizerSettings& settings) {
  const JsonView bos = settings["add_bos_token"];
  const JsonView eos = settings["add_eos_token"];
  const auto is_template = [](JsonView component) { return component["type"].text() != "ByteLevel"; };
  if (bos.is_null() && eos.is_null() &&
      std::ranges::any_of(flatten_sequence(file["post_processor"], "processors"), is_template)) {
    return;  // transformers 5 saves the template, and neither setting.
  }
  const bool has_bos = bos.flag_or(settings.family != kGptNeox && parts.roles.contains("bos_token"));
  const auto append_text = [&](std::vector<PostProcessor::Slot>& slots, int text) {
    if (has_bos) slots.push_back({-1, id_of_role(parts, "bos_token"), text});
    slots.push_back({text, 0, text});
    if (eos.flag_or(false)) slots.push_back({-1, id_of_role(parts, "eos_token"), text});
  };
  parts.post_processor.single.clear();
  append_text(parts.post_processor.single, 0);
  parts.post_processor.pair = parts.post_processor.single;
  append_text(parts.post_processor.pair, 1);
}

/// Models of translation are told the language of the text.
void apply_source_language(Parts& parts, const TokenizerSettings& settings) {
  const std::string_view code = settings["src_lang"].text_or(settings.family == kNllb ? "eng_Latn" : "en_XX");
  const PostProcessor::Slot language = {-1, id_of(parts, code), 0};
  const PostProcessor::Slot end = {-1, id_of_role(parts, "eos_token"), 0};
  const PostProcessor::Slot first = {0, 0, 0};
  const PostProcessor::Slot second = {1, 0, 0};
  if (settings.family == kMbart || settings["legacy_behaviour"].flag_or(false)) {
    parts.post_processor = {{first, end, language}, {first, second, end, language}};
  } else {
    parts.post_processor = {{language, first, end}, {language, first, second, end}};
  }
}

void apply_special_token_settings(Parts& parts, JsonView file, const TokenizerSettings& settings) {
  switch (settings.family) {
    case kCohere:
    case kGemma:
    case kGptNeox:
    case kLlama:
      return apply_bos_and_eos(parts, file, settings);
    case kMbart:
    case kMbart50:
    case kNllb:
      return apply_source_language(parts, settings);
    default:
      return;
  }
}

void read_tokenizer_json(Parts& parts, const TokenizerSettings& settings) {
  const JsonDocument file = JsonDocument::read(parts.path);
  at_place(parts.path.string(), [&] {
    parts.encode_word = read_word_model(file["model"], parts.vocabulary);
    read_stages(parts, file.root());
    if (settings.family == kClip) parts.decode = clip_decoder();
    // Where tokenizer_config.json was left behind, the file knows better than the defaults of its class.
    if (settings.has_config()) apply_text_settings(parts, file.root(), settings);

    std::vector<AddedToken> own;
    for (const JsonView& token : file["added_tokens"].elements()) {
      own.push_back(read_added_token(token, read_id(token["id"])));
    }
    add_tokens(parts, settings, std::move(own));
    if (settings.has_config()) apply_special_token_settings(parts, file.root(), settings);

    if (const JsonView padding = file["padding"]; !padding.is_null()) {
      parts.roles.emplace("pad_token", padding["pad_token"].text_or(""));
      parts.pads_left = padding["direction"].text_or("") == "Left";
    }
    parts.truncates_left = file["truncation"]["direction"].text_or("") == "Left";
  });
}

bool is_left(JsonView side, bool fallback) {
  if (side.is_null()) return fallback;
  if (side.text() != "left" && side.text() != "right")
    fail("'{}' is '{}'; expected left or right", side.key(), side.text().substr(0, 80));
  return side.text() == "left";
}

std::string read_chat_template(JsonView json) {
  if (json.kind() != JsonView::Kind::kArray) return std::string(json.text_or(""));
  for (const JsonView& named : json.elements()) {
    if (named["name"].text() == "default") return std::string(named["template"].text());
  }
  return "";
}

}  // namespace

void read_stages(Parts& parts, JsonView json) {
  parts.normalize = read_normalizer(json["normalizer"]);
  parts.split = read_pre_tokenizer(json["pre_tokenizer"]);
  parts.post_processor = read_post_processor(json["post_processor"]);
  parts.decode = read_decoder(json["decoder"]);
}

std::shared_ptr<const Parts> read_tokenizer(const fs::path& path, std::string_view tokenizer_class) {
  auto parts = std::make_shared<Parts>();
  parts->path = path;
  if (parts->path.filename() == "merges.txt") parts->path.replace_filename("vocab.json");
  if (parts->path.extension() == ".model") {
    fail("{}: SentencePiece's own format is not supported; the tokenizer.json is needed", path.string());
  }

  const fs::path folder = parts->path.parent_path();
  TokenizerSettings settings(folder, tokenizer_class);
  parts->pads_left = pads_left_by_default(settings.family);
  if (parts->path.extension() == ".txt") {
    read_vocab_txt(*parts, settings);
  } else if (parts->path.filename() == "vocab.json") {
    read_vocab_and_merges(*parts, settings);
  } else {
    read_tokenizer_json(*parts, settings);
  }

  at_place(parts->path.string(), [&] {
    parts->pads_left = is_left(settings["padding_side"], parts->pads_left);
    parts->truncates_left = is_left(settings["truncation_side"], parts->truncates_left);
    parts->finds_special_tokens = !settings["split_special_tokens"].flag_or(false);
    parts->chat_template = read_chat_template(settings["chat_template"]);
  });
  std::error_code ignored;
  if (const fs::path file = folder / "chat_template.jinja"; fs::is_regular_file(file, ignored)) {
    const SharedBytes source = map_file(file);
    parts->chat_template = at_place(file.string(), [&] { return utf8_file_text(source.text()); });
  }
  return parts;
}

}  // namespace milrun::tasks
