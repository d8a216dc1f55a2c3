// Qwen3-ASR's text decoder: an embedding model, and the layers in two models that each keep a KV cache. Each call takes
// a fixed number of rows, so one for fewer tokens is padded.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tasks/speech/transcriber.h"

namespace milrun::tasks::qwen {

class Decoder {
 public:
  explicit Decoder(const SpeechBundle& bundle);

  /// The length of an embedding.
  std::int64_t width() const { return width_; }
  /// How many tokens a sequence can have. The cache slots after those take what the padding rows of a call write.
  std::int64_t capacity() const { return slots_ - (rows_ - 1); }

  void append_embedding(std::int32_t token, std::vector<float>& to) const;

  /// One sequence of tokens, with its KV caches.
  class Sequence {
   public:
    Sequence(const Decoder& decoder, std::function<bool()> cancelled);

    /// Takes the embeddings of one or more tokens, and returns the likeliest token after them.
    std::int32_t extend(std::span<const float> embeddings);
    std::int64_t size() const { return size_; }

   private:
    TensorMap run(std::span<const float> embeddings, bool wants_logits);
    CallOptions call_for(const Model& part, State& state) const;

    const Decoder& decoder_;
    std::function<bool()> cancelled_;
    State first_state_;
    State second_state_;
    std::int64_t size_ = 0;
  };

 private:
  Model embedding_;
  Model first_;
  Model second_;
  std::int64_t rows_ = 0;
  std::int64_t width_ = 0;
  std::int64_t slots_ = 0;
};

}  // namespace milrun::tasks::qwen
