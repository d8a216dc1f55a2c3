// A model that reads a text in one call, with its tokenizer and configuration.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "milrun/model.h"
#include "tasks/hub/resolve.h"
#include "tasks/text/token_inputs.h"
#include "tasks/tokenizer/tokenizer.h"

namespace milrun::tasks {

/// As CallOptions::cancelled.
using Cancelled = std::function<bool()>;

struct TextBundle {
  std::string name;       ///< A model or its folder, on disk or named with "hf:".
  Options options;        ///< Without a function, each text gets the smallest that fits.
  std::string tokenizer;  ///< Empty leaves it to `find_tokenizer`.
  bool truncate = false;  ///< Truncate a text that is too long, which is otherwise an error.
  // Each of these replaces what the files say, and is needed where they do not.
  std::string tokenizer_class;
  std::optional<TokenId> padding_id;
  std::optional<std::int32_t> first_position;
  std::optional<Model> loaded;  ///< The model with those options, if it is open already.
};

/// One form for a text however it was saved: NFC, line feeds, and no byte order mark. Throws on invalid UTF-8.
std::string canonical_text(std::string_view text);

/// Throws for an id beyond the vocabulary. That catches many wrong tokenizers, for which a model would answer all the
/// same.
void require_known_ids(const TokenIds& ids, std::int64_t vocabulary_size, const Tokenizer& tokenizer);

/// An output's elements. Throws if one is not finite.
std::vector<float> finite_values(const Tensor& tensor, std::string_view name, std::int64_t begin, std::int64_t end);

/// Any number of threads may use it.
class TextModel {
 public:
  explicit TextModel(const TextBundle& bundle);

  const std::string& name() const { return name_; }
  const Model& model() const { return model_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  /// Where its configuration may be: beside the model, and then beside its tokenizer.
  const std::vector<ModelFolder>& folders() const { return folders_; }

  // For a pipeline's constructor.
  void lower_case() { tokenizer_ = tokenizer_->with_lower_case(); }
  /// If the model takes more tokens than that, texts are truncated there whether or not that was allowed. Returns
  /// whether this makes a difference.
  bool truncate_at(std::int64_t tokens);

  /// Truncation takes from the longer text, or with `keep_second` only from the first.
  Encoding encode(std::string_view first, std::optional<std::string_view> second = {}, bool keep_second = false) const;

  /// The whole of an output that describes the text.
  std::vector<float> run(const Encoding& tokens, const std::string& output, const Cancelled& cancelled) const;
  /// Of an output [1, tokens, width], the rows from `begin` up to `end`.
  std::vector<float> run_rows(const Encoding& tokens, const std::string& output, std::int64_t begin, std::int64_t end,
                              const Cancelled& cancelled) const;

 private:
  struct Variant;

  TextModel(const TextBundle& bundle, const ModelFolder& place);
  void find_variants(bool all_functions);
  void choose_layout(const TextBundle& bundle, JsonView config);
  Variant& smallest_for(const Encoding& tokens) const;
  std::int64_t padded_length(const Encoding& tokens) const;
  Tensor predict(const Encoding& tokens, const RowLayout& layout, const std::string& output, CallOptions options) const;

  std::string name_;
  bool truncate_;
  Model model_;
  std::vector<std::shared_ptr<Variant>> variants_;  ///< The functions of the model, which differ only in length.
  std::int64_t longest_ = 0;
  std::optional<Tokenizer> tokenizer_;
  std::vector<ModelFolder> folders_;
  RowLayout layout_;
  bool knows_padding_ = false;
  std::int64_t vocabulary_size_ = INT64_MAX;
};

}  // namespace milrun::tasks
