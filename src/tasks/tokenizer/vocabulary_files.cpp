#include "tasks/tokenizer/vocabulary_files.h"

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "core/error.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

using Parts = Tokenizer::Parts;
using enum TokenizerFamily;

constexpr std::string_view kQwenStages = R"json({
  "normalizer": {"type": "NFC"},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)json"
                                         R"json( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
    {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
  "decoder": {"type": "ByteLevel"}})json";

constexpr std::string_view kClipStages = R"json({
  "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Lowercase"}]},
  "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
    {"type": "Split", "pattern": {"Regex": "'s|'t|'re|'ve|'m|'ll|'d|\\p{L}+|\\p{N}|[^\\s\\p{L}\\p{N}]+"},
     "behavior": "Removed", "invert": true},
    {"type": "ByteLevel", "add_prefix_space": false}]}})json";

std::vector<std::string_view> lines_of(std::string_view text) {
  text = utf8_file_text(text);
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = text.substr(0, end);
    lines.push_back(line.substr(0, line.find_last_not_of(" \t") + 1));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

void require_family(const TokenizerSettings& settings, std::initializer_list<TokenizerFamily> families,
                    std::string_view names) {
  if (std::ranges::find(families, settings.family) != families.end()) return;
  fail("{}; put the model's tokenizer.json beside it, or name its class with --tokenizer-class ({})",
       settings.class_name.empty() ? "no file says by which rules it splits a text"
                                   : fmt::format("the rules of a '{}' tokenizer are not known", settings.class_name),
       names);
}

void set_post_processor(Parts& parts, std::string_view type, std::string_view start_role, std::string_view end_role) {
  const JsonDocument post_processor(fmt::format(R"({{"type": "{}", "cls": ["", {}], "sep": ["", {}]}})", type,
                                                id_of_role(parts, start_role), id_of_role(parts, end_role)));
  parts.post_processor = read_post_processor(post_processor.root());
}

void set_byte_level_stages(Parts& parts, const TokenizerSettings& settings) {
  const TokenizerFamily family = settings.family;
  const std::string gpt2 = fmt::format(
      R"({{"pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}}, "decoder": {{"type": "ByteLevel"}}}})",
      settings["add_prefix_space"].flag_or(false));
  read_stages(parts, JsonDocument(family == kQwen ? kQwenStages : family == kClip ? kClipStages : gpt2).root());
  add_tokens(parts, settings);
  if (family == kRoberta) {
    set_post_processor(parts, "RobertaProcessing", "cls_token", "sep_token");
  } else if (family == kClip) {
    set_post_processor(parts, "RobertaProcessing", "bos_token", "eos_token");
    parts.decode = clip_decoder();
    // CLIP's own code and Stable Diffusion 2 pad with 0, and transformers with the end token.
    if (settings.class_name.empty() && settings["pad_token"].is_null() &&
        settings.special_tokens_map["pad_token"].is_null()) {
      parts.roles.erase("pad_token");
    }
  } else if (family == kWhisper) {
    const PostProcessor::Slot start = {-1, id_of(parts, "<|startoftranscript|>"), 0};
    const PostProcessor::Slot untimed = {-1, id_of(parts, "<|notimestamps|>"), 0};
    const TokenId end = id_of_role(parts, "eos_token");
    parts.post_processor = {{start, untimed, {0, 0, 0}, {-1, end, 0}},
                            {start, untimed, {0, 0, 0}, {1, 0, 1}, {-1, end, 1}}};
  } else if (settings["add_bos_token"].flag_or(false)) {
    const PostProcessor::Slot start = {-1, id_of_role(parts, "bos_token"), 0};
    parts.post_processor = {{start, {0, 0, 0}}, {start, {0, 0, 0}, start, {1, 0, 1}}};
  }
}

/// GPT-2, RoBERTa and Qwen spell their tokens alike, and so cannot be told apart.
TokenizerFamily byte_level_family(const Vocabulary& vocabulary, const TokenizerSettings& settings) {
  if (vocabulary.find("<|startoftext|>") && vocabulary.find("a</w>")) return kClip;
  const auto has = [&](std::string_view token) {
    return vocabulary.find(token) || !settings.added_tokens[token].is_null();
  };
  return has("<|startoftranscript|>") && has("<|notimestamps|>") ? kWhisper : kOther;
}

/// Whether text that went through the normalizer can hold nearly all the tokens. Other rules, such as keeping accents
/// or leaving Japanese words whole, make a vocabulary of which it cannot.
bool fits_normalizer(const Parts& parts) {
  TokenId misfits = 0;
  for (TokenId id = 0; id < parts.vocabulary.size(); ++id) {
    std::string_view token = parts.vocabulary.token(id);
    if (token.starts_with("##")) token.remove_prefix(2);
    if (!token.starts_with('[') && parts.normalize(token).find(token) == std::string::npos) ++misfits;
  }
  return misfits <= parts.vocabulary.size() / 100;
}

}  // namespace

void read_vocab_and_merges(Parts& parts, TokenizerSettings& settings) {
  const JsonDocument vocabulary = JsonDocument::read(parts.path);
  at_place(parts.path.string(), [&] {
    parts.vocabulary.add_all(vocabulary.root());
    if (settings.class_name.empty()) settings.family = byte_level_family(parts.vocabulary, settings);
    require_family(settings, {kGpt2, kRoberta, kQwen, kClip, kWhisper}, "gpt2, roberta, qwen2, clip or whisper");
  });
  const std::filesystem::path merges_path = parts.path.parent_path() / "merges.txt";
  const SharedBytes file = map_file(merges_path);
  at_place(merges_path.string(), [&] {
    std::vector<Merge> merges;
    for (const std::string_view line : lines_of(file.text())) {
      if (!line.empty() && !line.starts_with("#version")) merges.push_back(parse_merge(line));
    }
    if (merges.empty()) fail("it has no merges");
    const JsonDocument options(
        settings.family == kClip ? R"({"end_of_word_suffix": "</w>", "unk_token": "<|endoftext|>"})" : "{}");
    parts.encode_word = byte_pair_model(options.root(), parts.vocabulary, merges);
  });
  at_place(parts.path.string(), [&] { set_byte_level_stages(parts, settings); });
}

void read_vocab_txt(Parts& parts, TokenizerSettings& settings) {
  const SharedBytes file = map_file(parts.path);
  at_place(parts.path.string(), [&] {
    Vocabulary& vocabulary = parts.vocabulary;
    for (const std::string_view line : lines_of(file.text())) vocabulary.add(line, vocabulary.size());
    const JsonDocument stages(R"({"pre_tokenizer": {"type": "BertPreTokenizer"}, "decoder": {"type": "WordPiece"}})");
    read_stages(parts, stages.root());
    const bool is_configured = settings.has_config() && !settings.class_name.empty();
    parts.normalize = bert_normalizer(settings, is_configured || !vocabulary.find("A"));
    // MPNet's vocabulary has BERT's special tokens too, but starts with its own.
    if (settings.class_name.empty() && vocabulary.token(0) != "<s>" &&
        (!settings["do_lower_case"].is_null() || fits_normalizer(parts))) {
      settings.family = kBert;
    }
    require_family(settings, {kBert, kMpnet}, "bert or mpnet");
    add_tokens(parts, settings);
    const auto unknown = parts.roles.find("unk_token");
    const JsonDocument options(unknown == parts.roles.end()
                                   ? "{}"
                                   : json_text(std::map<std::string, std::string>{{"unk_token", unknown->second}}));
    parts.encode_word = word_piece_model(options.root(), vocabulary);
    set_post_processor(parts, settings.family == kBert ? "BertProcessing" : "RobertaProcessing", "cls_token",
                       "sep_token");
  });
}

}  // namespace milrun::tasks
