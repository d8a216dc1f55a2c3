// The decoders of tokenizer.json. Each rewrites the list of tokens, and the results are concatenated.
#include <algorithm>
#include <array>
#include <charconv>
#include <optional>
#include <utility>

#include "core/error.h"
#include "tasks/tokenizer/components.h"
#include "tasks/tokenizer/pattern.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

using Tokens = std::vector<std::string>;
using TokenDecoder = std::function<void(Tokens& tokens, bool keep_bytes)>;

std::string join(const Tokens& tokens, std::string_view separator = "") {
  std::string text;
  for (size_t i = 0; i < tokens.size(); ++i) text.append(i == 0 ? "" : separator).append(tokens[i]);
  return text;
}

size_t total_size(const Tokens& tokens) {
  size_t size = 0;
  for (const std::string& token : tokens) size += token.size();
  return size;
}

void decode_byte_level(Tokens& tokens, bool keep_bytes) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += alphabet_to_bytes(token);
  tokens = {keep_bytes ? bytes : to_valid_utf8(bytes)};
}

/// Reads "<0x0A>".
std::optional<char> byte_of(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Tokens& tokens, bool keep_bytes) {
  Tokens result;
  std::string bytes;
  const auto flush = [&] {
    if (bytes.empty()) return;
    if (keep_bytes || valid_utf8_length(bytes) == bytes.size()) {
      result.push_back(bytes);
    } else {
      result.insert(result.end(), bytes.size(), std::string(kReplacementCharacter));
    }
    bytes.clear();
  };
  for (std::string& token : tokens) {
    if (const std::optional<char> byte = byte_of(token)) {
      bytes += *byte;
    } else {
      flush();
      result.push_back(std::move(token));
    }
  }
  flush();
  tokens = std::move(result);
}

void close_up_spaces(std::string& token) {
  static constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kRules = {{{" .", "."},
                                                                                            {" ?", "?"},
                                                                                            {" !", "!"},
                                                                                            {" ,", ","},
                                                                                            {" ' ", "'"},
                                                                                            {" n't", "n't"},
                                                                                            {" 'm", "'m"},
                                                                                            {" do not", " don't"},
                                                                                            {" 's", "'s"},
                                                                                            {" 've", "'ve"},
                                                                                            {" 're", "'re"}}};
  for (const auto& [from, to] : kRules) {
    if (token.find(from) != std::string::npos) token = replace_all(token, literal_pattern(from), to);
  }
}

TokenDecoder word_piece(JsonView json) {
  return [prefix = std::string(json["prefix"].text_or("##")), clean = json["cleanup"].flag_or(true)](Tokens& tokens,
                                                                                                     bool) {
    for (size_t i = 0; i < tokens.size(); ++i) {
      if (i > 0) tokens[i] = tokens[i].starts_with(prefix) ? tokens[i].substr(prefix.size()) : " " + tokens[i];
      if (clean) close_up_spaces(tokens[i]);
    }
  };
}

TokenDecoder metaspace(JsonView json) {
  return [mark = literal_pattern(json["replacement"].text()), prepended = read_prepend_scheme(json) != "never"](
             Tokens& tokens, bool) {
    for (size_t i = 0; i < tokens.size(); ++i) tokens[i] = replace_all(tokens[i], mark, i == 0 && prepended ? "" : " ");
  };
}

TokenDecoder word_suffix(JsonView json) {
  return [suffix = literal_pattern(json["suffix"].text_or("</w>"))](Tokens& tokens, bool) {
    for (size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = replace_all(tokens[i], suffix, i + 1 == tokens.size() ? "" : " ");
  };
}

TokenDecoder strip(JsonView json) {
  const std::string content = read_insertion(json["content"]);
  if (content.empty()) fail("the decoder 'Strip' has no content");
  return [content, start = json["start"].integer_or(0), stop = json["stop"].integer_or(0)](Tokens& tokens, bool) {
    for (std::string& token : tokens) {
      std::string_view rest = token;
      for (std::int64_t i = 0; i < start && rest.starts_with(content); ++i) rest.remove_prefix(content.size());
      for (std::int64_t i = 0; i < stop && rest.ends_with(content); ++i) rest.remove_suffix(content.size());
      token = std::string(rest);
    }
  };
}

TokenDecoder replace(JsonView json) {
  return [pattern = read_pattern(json["pattern"]), content = read_insertion(json["content"]),
          is_regex = !json["pattern"]["Regex"].is_null()](Tokens& tokens, bool) {
    for (std::string& token : tokens) token = replace_all(is_regex ? to_valid_utf8(token) : token, pattern, content);
  };
}

TokenDecoder read_token_decoder(JsonView json) {
  const std::string_view type = json["type"].text();
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return [](Tokens& tokens, bool) { tokens = {join(tokens)}; };
  if (type == "WordPiece") return word_piece(json);
  if (type == "Metaspace") return metaspace(json);
  if (type == "BPEDecoder") return word_suffix(json);
  if (type == "Strip") return strip(json);
  if (type == "Replace") return replace(json);
  fail("the decoder '{}' is not supported", type);
}

}  // namespace

Decoder read_decoder(JsonView json) {
  if (json.is_null()) return [](const Tokens& tokens, bool) { return join(tokens, " "); };
  std::vector<TokenDecoder> components;
  for (const JsonView& component : flatten_sequence(json, "decoders"))
    components.push_back(read_token_decoder(component));
  return [components = std::move(components)](Tokens tokens, bool keep_bytes) {
    const size_t original_size = total_size(tokens);
    for (const TokenDecoder& component : components) {
      component(tokens, keep_bytes);
      check_growth(original_size, total_size(tokens));
    }
    return join(tokens);
  };
}

}  // namespace milrun::tasks
