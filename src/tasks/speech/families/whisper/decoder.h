// WhisperKit's TextDecoder takes one token and its KV cache as inputs, and returns the cache's new column.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "milrun/model.h"

namespace milrun::tasks::whisper {

inline constexpr const char* kAlignment = "alignment_heads_weights";

/// Runs TextDecoder a token at a time, and keeps its key and value caches.
class TextDecoder {
 public:
  struct Output {
    std::vector<float> logits;
    std::vector<float> alignment;  ///< The cross-attention on each frame of the audio.
  };

  /// `model` must outlive it.
  TextDecoder(const Model& model, bool wants_alignment, std::function<bool()> cancelled);

  /// Starts on another window of audio.
  void set_encoder_output(const Tensor& encoded);

  /// The logits for the token after `tokens`. Those that the cache already holds are not run again. Logits below
  /// `first_read` are unspecified.
  Output predict_after(std::span<const std::int32_t> tokens, std::int64_t first_read = 0);

  /// How many tokens the cache can hold.
  std::int64_t cache_capacity() const { return keys_.shape().back(); }

 private:
  TensorMap feed(std::int32_t token, std::vector<Region> unread);

  const Model& model_;
  bool wants_alignment_;
  std::int64_t aligned_frames_ = 0;  ///< The length of the first alignment of this window.
  std::function<bool()> cancelled_;
  std::optional<Model> with_audio_;
  Tensor keys_;
  Tensor values_;
  std::vector<std::int32_t> cached_;
};

}  // namespace milrun::tasks::whisper
