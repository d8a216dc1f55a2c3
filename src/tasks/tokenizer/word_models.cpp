#include "tasks/tokenizer/word_models.h"

#include <algorithm>
#include <string>
#include <vector>

#include "core/error.h"
#include "tasks/tokenizer/unicode.h"

namespace milrun::tasks {
namespace {

/// Gives the id for what has no token. A vocabulary may lack it until a text needs it.
auto unknown_token(JsonView options, const Vocabulary& vocabulary) {
  return [&vocabulary, name = std::string(options["unk_token"].text_or("[UNK]"))] {
    const std::optional<TokenId> id = vocabulary.find(name);
    if (!id) fail("the text needs the token '{}', which the vocabulary lacks", name);
    return *id;
  };
}

/// Early files name no type.
std::string_view type_of(JsonView json) {
  if (!json["type"].is_null()) return json["type"].text();
  if (!json["merges"].is_null()) return "BPE";
  if (json["vocab"].kind() == JsonView::Kind::kArray) return "Unigram";
  return json["max_input_chars_per_word"].is_null() ? "WordLevel" : "WordPiece";
}

std::vector<Merge> read_merges(JsonView json) {
  std::vector<Merge> merges;
  for (const JsonView& merge : json.elements()) {
    if (merge.kind() == JsonView::Kind::kString) {
      merges.push_back(parse_merge(merge.text()));
      continue;
    }
    const std::vector<JsonView> parts = merge.elements();
    if (parts.size() != 2) fail("merge {} is not a pair of tokens", merges.size() + 1);
    merges.emplace_back(parts[0].text(), parts[1].text());
  }
  return merges;
}

}  // namespace

Merge parse_merge(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos || space != line.rfind(' ')) {
    fail("the merge '{}' is not two tokens with a space between", to_valid_utf8(line.substr(0, 80)));
  }
  return {line.substr(0, space), line.substr(space + 1)};
}

bool append_byte_tokens(std::string_view bytes, const Vocabulary& vocabulary, TokenIds& ids) {
  const size_t size = ids.size();
  for (const unsigned char byte : bytes) {
    const std::optional<TokenId> id = vocabulary.find(fmt::format("<0x{:02X}>", byte));
    if (!id) {
      ids.resize(size);
      return false;
    }
    ids.push_back(*id);
  }
  return true;
}

WordModel word_piece_model(JsonView options, const Vocabulary& vocabulary) {
  return [&vocabulary, unknown = unknown_token(options, vocabulary),
          prefix = std::string(options["continuing_subword_prefix"].text_or("##")),
          longest_word = options["max_input_chars_per_word"].integer_or(100)](std::string_view word, TokenIds& ids) {
    if (std::ranges::count_if(word, starts_character) > longest_word) return ids.push_back(unknown());
    const size_t size = ids.size();
    for (size_t at = 0; at < word.size();) {
      std::string piece = at == 0 ? "" : prefix;
      const size_t prefix_size = piece.size();
      piece += word.substr(at, vocabulary.longest());
      const size_t start = at;
      vocabulary.find_prefixes(piece, vocabulary.longest(), [&](size_t length, TokenId id) {
        if (length <= prefix_size) return true;
        ids.push_back(id);
        at += length - prefix_size;
        return true;
      });
      if (at == start) {
        ids.resize(size);
        return ids.push_back(unknown());
      }
    }
  };
}

WordModel read_word_model(JsonView json, Vocabulary& vocabulary) {
  if (json["vocab"].is_null()) fail("it has no 'model' with a 'vocab', so it is no tokenizer");
  const std::string_view type = type_of(json);
  if (type == "Unigram") return unigram_model(json, vocabulary);
  vocabulary.add_all(json["vocab"]);
  if (type == "BPE") return byte_pair_model(json, vocabulary, read_merges(json["merges"]));
  if (type == "WordPiece") return word_piece_model(json, vocabulary);
  if (type != "WordLevel") fail("the model '{}' is not supported", type);
  return [&vocabulary, unknown = unknown_token(json, vocabulary)](std::string_view word, TokenIds& ids) {
    const std::optional<TokenId> id = vocabulary.find(word);
    ids.push_back(id ? *id : unknown());
  };
}

}  // namespace milrun::tasks
