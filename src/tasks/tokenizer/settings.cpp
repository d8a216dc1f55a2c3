#include "tasks/tokenizer/settings.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <utility>

#include "core/error.h"

namespace milrun::tasks {
namespace {

using Kind = JsonView::Kind;
using Parts = Tokenizer::Parts;

/// In the order in which transformers gives ids to those that a vocabulary lacks.
constexpr std::array<std::string_view, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

bool is_token(JsonView json) { return json.kind() == Kind::kString || json["content"].kind() == Kind::kString; }

AddedToken read_special_token(JsonView json) {
  AddedToken token = read_added_token(json, 0);
  token.special = true;
  token.normalized = json["normalized"].flag_or(false);
  return token;
}

/// Records the roles in `parts`, and returns all the special tokens that the settings name.
std::vector<AddedToken> read_special_tokens(Parts& parts, const TokenizerSettings& settings,
                                            FunctionRef<bool(std::string_view)> exists) {
  const std::array files = {settings.special_tokens_map.root(), settings.config.root()};
  std::vector<AddedToken> tokens;
  const auto add_role = [&](std::string_view role, const AddedToken& token) {
    if (parts.roles.emplace(role, token.content).second) tokens.push_back(token);
  };
  const std::map<std::string_view, std::string_view> defaults = default_roles(settings.family);
  // In these families, the mask token stands for a word and the space before it.
  const bool mask_strips = settings.family == TokenizerFamily::kRoberta || settings.family == TokenizerFamily::kMpnet;
  for (const std::string_view role : kRoles) {
    const JsonView named = is_token(files[0][role]) ? files[0][role] : files[1][role];
    const auto usual = defaults.find(role);
    if (!is_token(named) && (usual == defaults.end() || !exists(usual->second))) continue;
    AddedToken token = is_token(named) ? read_special_token(named) : AddedToken{std::string(usual->second), 0, true};
    if (role == "mask_token" && named.kind() != Kind::kObject) token.strips_left = mask_strips;
    add_role(role, token);
  }
  for (const JsonView file : files) {
    for (const JsonView& entry : file.members()) {
      if (entry.key().ends_with("_token") && is_token(entry)) add_role(entry.key(), read_special_token(entry));
    }
  }
  for (const JsonView file : {files[1], files[0]}) {
    for (const JsonView list : {file["additional_special_tokens"], file["extra_special_tokens"]}) {
      for (const JsonView& token : list.kind() == Kind::kObject ? list.members() : list.elements()) {
        tokens.push_back(read_special_token(token));
      }
    }
  }
  return tokens;
}

/// Those that the settings list with their ids, in the order of these.
std::vector<AddedToken> read_listed_tokens(const TokenizerSettings& settings) {
  std::vector<AddedToken> tokens;
  for (const JsonView& token : settings["added_tokens_decoder"].members()) {
    tokens.push_back(read_added_token(token, read_id(JsonDocument(token.key()).root())));
  }
  for (const JsonView& token : settings.added_tokens.root().members()) {
    tokens.push_back({.content = std::string(token.key()), .id = read_id(token), .normalized = true});
  }
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

void add_token(Parts& parts, const AddedToken& token) {
  parts.added.add(token.content, token.id);
  if (token.special) parts.special_ids.insert(token.id);
  if (token.normalized) {
    parts.after_normalizing.add(parts.normalize(token.content), token);
  } else {
    parts.before_normalizing.add(token.content, token);
  }
}

}  // namespace

TokenizerSettings::TokenizerSettings(const std::filesystem::path& folder, std::string_view given_class) {
  const auto read = [&](const char* file) { return JsonDocument::read_if_present(folder / file, file); };
  config = read("tokenizer_config.json");
  if (config["added_tokens_decoder"].is_null()) {
    special_tokens_map = read("special_tokens_map.json");
    added_tokens = read("added_tokens.json");
  }
  class_name = given_class.empty() ? config["tokenizer_class"].text_or("") : given_class;
  if (class_name.empty()) {
    const JsonDocument model = read("config.json");
    class_name = model["tokenizer_class"].text_or(model["model_type"].text_or(""));
  }
  class_name = short_class_name(class_name);
  family = family_of(class_name);
  if (!given_class.empty() && family == TokenizerFamily::kOther) {
    fail_input("the tokenizer class '{}' is unknown; expected one such as bert, mpnet, gpt2, roberta, qwen2 or clip",
               given_class);
  }
}

void add_tokens(Parts& parts, const TokenizerSettings& settings, std::vector<AddedToken> own) {
  std::vector<AddedToken> tokens;
  std::map<std::string, size_t, std::less<>> indices;
  TokenId next_id = parts.vocabulary.size();
  const auto append = [&](AddedToken token) {
    if (token.content.empty() || !indices.emplace(token.content, tokens.size()).second) return;
    token.id = parts.vocabulary.find(token.content).value_or(token.id);
    next_id = std::max(next_id, token.id + 1);
    tokens.push_back(std::move(token));
  };
  for (AddedToken& token : own) append(std::move(token));

  std::vector<AddedToken> listed = read_listed_tokens(settings);
  const std::vector<AddedToken> special = read_special_tokens(parts, settings, [&](std::string_view token) {
    return indices.contains(token) || parts.vocabulary.find(token) ||
           std::ranges::find(listed, token, &AddedToken::content) != listed.end();
  });
  std::set<std::string_view> special_spellings;
  for (const AddedToken& token : special) special_spellings.insert(token.content);

  const bool lists_flags = !settings["added_tokens_decoder"].is_null();
  const bool is_bare_vocabulary = parts.path.filename() == "vocab.json" || parts.path.extension() == ".txt";
  for (AddedToken& token : listed) {
    if (special_spellings.contains(token.content)) token.special = true;
    if (!lists_flags) token.normalized = !token.special;
    if (const auto known = indices.find(token.content); known == indices.end()) {
      // transformers appends it to a tokenizer.json, whatever id it is listed with.
      if (!is_bare_vocabulary) token.id = next_id;
      append(token);
    } else if (lists_flags) {
      token.id = tokens[known->second].id;
      tokens[known->second] = token;
    }
  }
  for (AddedToken token : special) {
    token.id = next_id;
    append(std::move(token));
  }
  for (const AddedToken& token : tokens) add_token(parts, token);
}

TokenId id_of(const Parts& parts, std::string_view token) {
  std::optional<TokenId> id = parts.added.find(token);
  if (!id) id = parts.vocabulary.find(token);
  if (!id) fail("it lacks the token '{}'", token);
  return *id;
}

TokenId id_of_role(const Parts& parts, std::string_view role) {
  const auto token = parts.roles.find(role);
  if (token == parts.roles.end()) fail("it lacks the usual {}, and tokenizer_config.json names no other", role);
  return id_of(parts, token->second);
}

Normalizer bert_normalizer(const TokenizerSettings& settings, bool lowercase_by_default, bool clean_text) {
  const bool lowercase = settings["do_lower_case"].flag_or(lowercase_by_default);
  const JsonDocument component(fmt::format(
      R"({{"type": "BertNormalizer", "lowercase": {}, "strip_accents": {}, "handle_chinese_chars": {}, "clean_text": {}}})",
      lowercase, settings["strip_accents"].flag_or(lowercase), settings["tokenize_chinese_chars"].flag_or(true),
      clean_text));
  return read_normalizer(component.root());
}

Decoder clip_decoder() {
  const JsonDocument components(R"({"type": "Sequence", "decoders": [
    {"type": "Replace", "pattern": {"String": "</w>"}, "content": "Ġ"}, {"type": "ByteLevel"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 1}]})");
  return read_decoder(components.root());
}

}  // namespace milrun::tasks
