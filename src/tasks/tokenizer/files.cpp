#include "tasks/tokenizer/files.h"

#include <algorithm>
#include <vector>

#include "core/ascii.h"
#include "core/error.h"
#include "core/mapped_file.h"
#include "core/place.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;
using Kind = JsonView::Kind;
using Parts = Tokenizer::Parts;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

std::vector<std::string_view> lines_of(std::string_view text) {
  require_utf8(text);
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = text.substr(0, end);
    lines.push_back(line.substr(0, line.find_last_not_of(" \t") + 1));
    text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
  }
  return lines;
}

void add_token(Parts& parts, AddedToken token) {
  if (token.content.empty()) return;
  token.id = parts.vocabulary.find(token.content).value_or(token.id);
  parts.added.add(token.content, token.id);
  if (token.special) parts.special_ids.insert(token.id);
  if (token.normalized) {
    parts.after_normalizing.add(parts.normalize(token.content), token);
  } else {
    parts.before_normalizing.add(token.content, token);
  }
}

void read_stages(Parts& parts, JsonView json) {
  parts.normalize = read_normalizer(json["normalizer"]);
  parts.split = read_pre_tokenizer(json["pre_tokenizer"]);
  parts.frame = read_frame(json["post_processor"]);
  parts.decode = read_decoder(json["decoder"]);
}

void read_roles(Parts& parts, JsonView config) {
  for (const JsonView& entry : config.members()) {
    const JsonView token = entry.kind() == Kind::kObject ? entry["content"] : entry;
    if (entry.key().ends_with("_token") && token.kind() == Kind::kString)
      parts.roles.emplace(entry.key(), token.text());
  }
}

std::string read_chat_template(JsonView json) {
  if (json.kind() != Kind::kArray) return std::string(json.text_or(""));
  for (const JsonView& named : json.elements()) {
    if (named["name"].text() == "default") return std::string(named["template"].text());
  }
  return "";
}

void read_tokenizer_json(Parts& parts) {
  const JsonDocument file = JsonDocument::read(parts.path);
  at_place(parts.path.string(), [&] {
    parts.encode_word = read_word_model(file["model"], parts.vocabulary);
    read_stages(parts, file.root());
    for (const JsonView& token : file["added_tokens"].elements()) {
      add_token(parts, read_added_token(token, read_id(token["id"])));
    }
    if (const JsonView padding = file["padding"]["pad_token"]; !padding.is_null()) {
      parts.roles.emplace("pad_token", padding.text());
    }
  });
}

// A bare vocabulary says nothing of the other stages: those belong to the class that transformers would choose.

/// Such as "qwen2" for Qwen2TokenizerFast. Empty if no file says.
std::string family_of(JsonView config, const fs::path& folder) {
  std::string name(config["tokenizer_class"].text_or(""));
  if (name.empty()) name = JsonDocument::read_if_present(folder / "config.json")["model_type"].text_or("");
  return lower_case(name.substr(0, name.find("Tokenizer")));
}

TokenId id_of(const Parts& parts, std::string_view token) {
  std::optional<TokenId> id = parts.added.find(token);
  if (!id) id = parts.vocabulary.find(token);
  if (!id) fail("it lacks the token '{}'", token);
  return *id;
}

TokenId id_of_role(const Parts& parts, const std::string& role) {
  const auto token = parts.roles.find(role);
  if (token == parts.roles.end()) fail("the configuration names no {}", role);
  return id_of(parts, token->second);
}

/// RoBERTa's mask stands for a word and the space before it.
void add_configured_tokens(Parts& parts, JsonView config, bool mask_strips_left = false) {
  for (const JsonView& token : config["added_tokens_decoder"].members()) {
    add_token(parts, read_added_token(token, read_id(JsonDocument(token.key()).root())));
  }
  std::set<std::string_view> special;
  for (const auto& [role, token] : parts.roles) special.insert(token);
  for (const JsonView& token : config["additional_special_tokens"].elements()) {
    special.insert(token.kind() == Kind::kString ? token.text() : token["content"].text());
  }
  const JsonDocument more = JsonDocument::read_if_present(parts.path.parent_path() / "added_tokens.json");
  for (const JsonView& token : more.root().members()) {
    const bool is_special = special.contains(token.key());
    if (!parts.added.find(token.key()))
      add_token(parts, {std::string(token.key()), read_id(token), is_special, !is_special});
  }
  for (const std::string_view token : special) {
    const std::optional<TokenId> id = parts.vocabulary.find(token);
    if (!id || parts.added.find(token)) continue;
    const bool strips_left = mask_strips_left && token == parts.roles.at("mask_token");
    add_token(parts, {.content = std::string(token), .id = *id, .special = true, .strips_left = strips_left});
  }
}

void set_bert_style_frame(Parts& parts, std::string_view type) {
  const JsonDocument frame(fmt::format(R"({{"type": "{}", "cls": ["", {}], "sep": ["", {}]}})", type,
                                       id_of_role(parts, "cls_token"), id_of_role(parts, "sep_token")));
  parts.frame = read_frame(frame.root());
}

void set_byte_level_stages(Parts& parts, JsonView config, std::string_view family) {
  constexpr std::string_view kQwen = R"json({
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}|)json"
                                     R"json( ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
    "decoder": {"type": "ByteLevel"}})json";
  const std::string gpt2 = fmt::format(
      R"({{"pre_tokenizer": {{"type": "ByteLevel", "add_prefix_space": {}}}, "decoder": {{"type": "ByteLevel"}}}})",
      config["add_prefix_space"].flag_or(false));
  const bool qwen = family.starts_with("qwen");
  const bool roberta = family == "roberta" || family == "bart";
  if (!qwen && !roberta && !family.empty() && family != "gpt2" && family != "whisper") {
    fail("the rules of a '{}' tokenizer are not known; its tokenizer.json is needed", family);
  }
  read_stages(parts, JsonDocument(qwen ? kQwen : gpt2).root());
  if (roberta) {
    parts.roles.insert({{"bos_token", "<s>"},
                        {"cls_token", "<s>"},
                        {"eos_token", "</s>"},
                        {"sep_token", "</s>"},
                        {"pad_token", "<pad>"},
                        {"unk_token", "<unk>"},
                        {"mask_token", "<mask>"}});
  } else {
    parts.roles.emplace("eos_token", "<|endoftext|>");
  }
  add_configured_tokens(parts, config, roberta);
  if (roberta) {
    set_bert_style_frame(parts, "RobertaProcessing");
  } else if (family == "whisper") {
    const Frame::Slot start = {-1, id_of(parts, "<|startoftranscript|>"), 0};
    const Frame::Slot untimed = {-1, id_of(parts, "<|notimestamps|>"), 0};
    const TokenId end = id_of_role(parts, "eos_token");
    parts.frame = {{start, untimed, {0, 0, 0}, {-1, end, 0}}, {start, untimed, {0, 0, 0}, {1, 0, 1}, {-1, end, 1}}};
  } else if (config["add_bos_token"].flag_or(false)) {
    const Frame::Slot start = {-1, id_of_role(parts, "bos_token"), 0};
    parts.frame = {{start, {0, 0, 0}}, {start, {0, 0, 0}, start, {1, 0, 1}}};
  }
}

void read_vocab_and_merges(Parts& parts, JsonView config) {
  const fs::path folder = parts.path.parent_path();
  const JsonDocument vocabulary = JsonDocument::read(parts.path);
  at_place(parts.path.string(), [&] { parts.vocabulary.add_all(vocabulary.root()); });
  const SharedBytes file = map_file(folder / "merges.txt");
  at_place((folder / "merges.txt").string(), [&] {
    std::vector<Merge> merges;
    for (const std::string_view line : lines_of(file.text())) {
      if (!line.empty() && !line.starts_with("#version")) merges.push_back(parse_merge(line));
    }
    if (merges.empty()) fail("it has no merges");
    parts.encode_word = byte_pair_model({}, parts.vocabulary, merges);
  });
  at_place(parts.path.string(), [&] { set_byte_level_stages(parts, config, family_of(config, folder)); });
}

void read_vocab_txt(Parts& parts, JsonView config) {
  const SharedBytes file = map_file(parts.path);
  at_place(parts.path.string(), [&] {
    const std::string family = family_of(config, parts.path.parent_path());
    if (!family.empty() && !family.ends_with("bert") && family != "electra") {
      fail("the rules of a '{}' tokenizer are not known; its tokenizer.json is needed", family);
    }
    for (const std::string_view line : lines_of(file.text())) parts.vocabulary.add(line, parts.vocabulary.size());
    parts.encode_word = word_piece_model({}, parts.vocabulary);
    const bool lowercase = config["do_lower_case"].flag_or(!parts.vocabulary.find("A"));
    const JsonDocument stages(fmt::format(
        R"({{"normalizer": {{"type": "BertNormalizer", "lowercase": {}, "strip_accents": {}, "handle_chinese_chars": {}}},
             "pre_tokenizer": {{"type": "BertPreTokenizer"}}, "decoder": {{"type": "WordPiece"}}}})",
        lowercase, config["strip_accents"].flag_or(lowercase), config["tokenize_chinese_chars"].flag_or(true)));
    read_stages(parts, stages.root());
    parts.roles.insert({{"cls_token", "[CLS]"},
                        {"sep_token", "[SEP]"},
                        {"pad_token", "[PAD]"},
                        {"unk_token", "[UNK]"},
                        {"mask_token", "[MASK]"}});
    add_configured_tokens(parts, config);
    set_bert_style_frame(parts, "BertProcessing");
  });
}

}  // namespace

std::shared_ptr<const Parts> read_tokenizer(const fs::path& path) {
  auto parts = std::make_shared<Parts>();
  parts->path = path;
  if (parts->path.filename() == "merges.txt") parts->path.replace_filename("vocab.json");
  if (parts->path.extension() == ".model") {
    fail("{}: SentencePiece's own format is not supported; the tokenizer.json is needed", path.string());
  }

  const fs::path folder = parts->path.parent_path();
  const JsonDocument config = JsonDocument::read_if_present(folder / "tokenizer_config.json");
  at_place((folder / "tokenizer_config.json").string(), [&] {
    read_roles(*parts, config.root());
    parts->chat_template = read_chat_template(config["chat_template"]);
  });
  const JsonDocument roles = JsonDocument::read_if_present(folder / "special_tokens_map.json");
  at_place((folder / "special_tokens_map.json").string(), [&] { read_roles(*parts, roles.root()); });
  if (is_file(folder / "chat_template.jinja")) parts->chat_template = map_file(folder / "chat_template.jinja").text();

  if (parts->path.extension() == ".txt") {
    read_vocab_txt(*parts, config.root());
  } else if (parts->path.filename() == "vocab.json") {
    read_vocab_and_merges(*parts, config.root());
  } else {
    read_tokenizer_json(*parts);
  }
  return parts;
}

}  // namespace milrun::tasks
