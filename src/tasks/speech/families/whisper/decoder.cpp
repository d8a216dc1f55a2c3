#include "tasks/speech/families/whisper/decoder.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "core/error.h"
#include "tasks/common/model_io.h"

namespace milrun::tasks::whisper {
namespace {

constexpr float kMasked = -1e4F;

Tensor empty_cache(const Model& model, const std::string& name) {
  const Feature& cache = *find_input(model, name);
  return {cache.dtype, cache.shape};
}

template <class Element>
void scatter(const Tensor& column, std::int64_t slot, Tensor& cache) {
  const auto* from = static_cast<const Element*>(column.data());
  Element* to = static_cast<Element*>(cache.data()) + slot;
  const std::int64_t cache_capacity = cache.shape().back();
  for (std::int64_t row = 0; row < column.size(); ++row) to[row * cache_capacity] = from[row];
}

void write_column(const Tensor& update, std::int64_t slot, Tensor& cache) {
  if (update.size() * cache.shape().back() != cache.size()) {
    fail("TextDecoder gave {} values for a cache with {} rows", update.size(), cache.size() / cache.shape().back());
  }
  (cache.dtype() == DType::kFp16 ? scatter<std::uint16_t> : scatter<float>)(update.to(cache.dtype()), slot, cache);
}

}  // namespace

TextDecoder::TextDecoder(const Model& model, bool wants_alignment, std::function<bool()> cancelled)
    : model_(model),
      wants_alignment_(wants_alignment),
      cancelled_(std::move(cancelled)),
      keys_(empty_cache(model, "key_cache")),
      values_(empty_cache(model, "value_cache")) {}

void TextDecoder::set_encoder_output(const Tensor& encoded) {
  with_audio_.reset();  // Frees the last window's cross-attention keys first.
  with_audio_ = model_.with_bound_inputs({{"encoder_output_embeds", encoded}});
  cached_.clear();
  aligned_frames_ = 0;
}

TextDecoder::Output TextDecoder::predict_after(std::span<const std::int32_t> tokens, std::int64_t first_read) {
  const auto earlier = tokens.first(tokens.size() - 1);
  cached_.erase(std::ranges::mismatch(cached_, earlier).in1, cached_.end());
  while (cached_.size() < earlier.size()) feed(earlier[cached_.size()], {{"logits"}});

  std::vector<Region> unread;
  if (first_read > 0) unread.push_back({"logits", -1, 0, first_read});
  const TensorMap outputs = feed(tokens.back(), std::move(unread));
  if (!wants_alignment_) return {outputs.at("logits").to_floats(), {}};
  const Tensor& alignment = outputs.at(kAlignment);
  if (aligned_frames_ == 0) aligned_frames_ = alignment.size();
  if (alignment.size() == 0 || alignment.size() != aligned_frames_)
    fail("TextDecoder's alignment has {} values; each token needs one for each frame", alignment.size());
  return {outputs.at("logits").to_floats(), alignment.to_floats()};
}

TensorMap TextDecoder::feed(std::int32_t token, std::vector<Region> unread) {
  const auto slot = static_cast<std::int32_t>(cached_.size());
  std::vector<float> written(cache_capacity(), 0);
  written[slot] = 1;
  // The slots after this one may hold an earlier attempt.
  std::vector<float> key_mask(cache_capacity(), kMasked);
  std::fill_n(key_mask.begin(), slot + 1, 0);

  TensorMap outputs = with_audio_->predict({{"input_ids", Tensor({1}, std::vector{token})},
                                            {"cache_length", Tensor({1}, std::vector{slot})},
                                            {"key_cache", keys_},
                                            {"value_cache", values_},
                                            {"kv_cache_update_mask", Tensor({1, cache_capacity()}, written)},
                                            {"decoder_key_padding_mask", Tensor({1, cache_capacity()}, key_mask)}},
                                           {.cancelled = cancelled_, .unread = std::move(unread)});
  write_column(outputs.at("key_cache_updates"), slot, keys_);
  write_column(outputs.at("value_cache_updates"), slot, values_);
  cached_.push_back(token);
  return outputs;
}

}  // namespace milrun::tasks::whisper
