// The stages of a tokenizer.json around its model: normalizer, pre-tokenizer, post-processor and decoder. A stage is
// one component, or a "Sequence" of them. Each reader throws on a type that it does not know.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/json.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

using Normalizer = std::function<std::string(std::string_view text)>;
Normalizer read_normalizer(JsonView json);
std::string unicode_lower_case(std::string_view text);
/// SentencePiece's table of replacements, in base 64.
Normalizer precompiled_normalizer(std::string_view table);

/// A stretch of text that the model encodes alone: no token spans two words.
struct Word {
  std::string text;
  bool starts_text = false;
};
using WordSink = FunctionRef<void(Word&& word)>;
/// Hands each word on as it is found, so that a long text is never held as a list of them.
using PreTokenizer = std::function<void(Word text, WordSink take)>;
/// `add_prefix_space` replaces that of each ByteLevel component.
PreTokenizer read_pre_tokenizer(JsonView json, std::optional<bool> add_prefix_space = {});

/// Where the texts go among the special tokens.
struct PostProcessor {
  struct Slot {
    int text = -1;  ///< 0 or 1, or -1 for the token `id`.
    TokenId id = 0;
    std::int32_t type_id = 0;
  };
  std::vector<Slot> single = {{0, 0, 0}};
  std::vector<Slot> pair = {{0, 0, 0}, {1, 0, 1}};
};
PostProcessor read_post_processor(JsonView json);

/// With `keep_bytes`, broken characters are not replaced.
using Decoder = std::function<std::string(std::vector<std::string> tokens, bool keep_bytes)>;
Decoder read_decoder(JsonView json);

/// The components of a stage in order, with each "Sequence" opened. `list` is the key under which those hold their
/// components.
std::vector<JsonView> flatten_sequence(JsonView json, std::string_view list);
/// Text that a component inserts. It must be short, which with `check_growth` bounds the memory that a file can claim.
std::string read_insertion(JsonView json);
void check_growth(size_t original_size, size_t size);
/// A Metaspace component's "always", "first" or "never".
std::string_view read_prepend_scheme(JsonView json);

}  // namespace milrun::tasks
