// From a text to one vector.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/text/sentence_config.h"
#include "tasks/text/text_model.h"

namespace milrun::tasks {

/// Each replaces what the files of sentence-transformers say.
struct TextEmbedderOptions {
  std::string pooling;            ///< "mean", "cls", "max" or "last". Empty prefers the model's own vector.
  std::optional<bool> normalize;  ///< Without those files, it is on.
  std::optional<std::string> prompt;
};

struct TextEmbedding {
  std::vector<float> values;
  std::int64_t tokens = 0;     ///< That the model read, with its special ones.
  bool reached_limit = false;  ///< It was truncated to its files' max_seq_length, unasked.
};

/// Any number of threads may use it.
class TextEmbedder {
 public:
  explicit TextEmbedder(const TextBundle& bundle, const TextEmbedderOptions& options = {});

  /// Whether a model takes token ids.
  static bool reads_text(const FunctionInfo& function);
  /// The default function of the folder's one model, if it reads text, keeps no state and has a tokenizer beside it.
  static std::optional<FunctionInfo> text_function(const ModelFolder& bundle);
  /// Whether it is one such model that gives vectors, with a tokenizer beside it. This fetches no weights.
  static bool fits(const ModelFolder& bundle);

  TextEmbedding embed(std::string_view text, const Cancelled& cancelled = {}) const;

  const Model& model() const { return model_.model(); }
  /// Whether a truncated vector should be scaled to length 1 again.
  bool normalizes() const { return config_.normalize; }

 private:
  void choose_pooling(const std::string& given);
  std::vector<float> pooled(const Encoding& tokens, const Cancelled& cancelled) const;

  TextModel model_;
  SentenceConfig config_;         ///< It lists no pooling if the model pools by itself.
  bool normalizes_last_ = false;  ///< After the vector is truncated to its dimensions.
  bool truncates_by_default_ = false;
  std::int64_t unpooled_tokens_ = 0;  ///< At the start, for a prompt that is left out.
  std::string output_;
};

}  // namespace milrun::tasks
