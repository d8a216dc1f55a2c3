#include "tasks/speech/families/qwen/decoder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"
#include "tasks/common/model_io.h"

namespace milrun::tasks::qwen {
namespace {

/// The mask's value is finite: with -inf, a padding row would become NaN, and the matmul that writes the cache would
/// spread that to every slot.
constexpr float kMasked = -1e4;

Model open_part(const SpeechBundle& bundle, std::string_view stem, const std::string& output) {
  return bundle.open(stem, {"input_embeds", "positions", "attention_mask"}, {output});
}

}  // namespace

Decoder::Decoder(const SpeechBundle& bundle)
    : embedding_(bundle.open("embedding", {"token_id"}, {"embedding"})),
      first_(open_part(bundle, "decoder_part1", "hidden_state")),
      second_(open_part(bundle, "decoder_part2", "logits")) {
  at_place(bundle.folder.name_of(), [&] {
    const std::vector<std::int64_t> shape = largest_shape(first_, "input_embeds", 3);
    rows_ = shape[1];
    width_ = shape[2];
    slots_ = largest_shape(first_, "attention_mask", 4)[3];
    check_floats_fit({rows_, slots_});
    if (first_.function().states.empty() || second_.function().states.empty()) fail("a decoder part keeps no cache");
  });
}

void Decoder::append_embedding(std::int32_t token, std::vector<float>& to) const {
  const std::vector<float> row =
      embedding_.predict({{"token_id", one_integer({1, 1}, token)}}).at("embedding").to_floats();
  if (std::ssize(row) != width_) fail("an embedding has {} elements, but the decoder takes {}", row.size(), width_);
  to.insert(to.end(), row.begin(), row.end());
}

Decoder::Sequence::Sequence(const Decoder& decoder, std::function<bool()> cancelled)
    : decoder_(decoder),
      cancelled_(std::move(cancelled)),
      first_state_(decoder.first_.make_state()),
      second_state_(decoder.second_.make_state()) {}

std::int32_t Decoder::Sequence::extend(std::span<const float> embeddings) {
  const std::size_t full = decoder_.rows_ * decoder_.width_;
  for (; embeddings.size() > full; embeddings = embeddings.subspan(full)) run(embeddings.first(full), false);
  const Tensor tensor = run(embeddings, true).at("logits").to(DType::kFp32);
  if (tensor.size() == 0 || tensor.shape().empty()) fail("decoder_part2 gave no logits");
  // The published bundle gives logits for the last row alone.
  const auto logits = std::span(static_cast<const float*>(tensor.data()), tensor.size()).last(tensor.shape().back());
  if (std::ranges::any_of(logits, [](float logit) { return !(logit < INFINITY); })) {
    fail("the output 'logits' has a NaN or an infinity; 'milrun check' can find the cause");
  }
  return static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin());
}

CallOptions Decoder::Sequence::call_for(const Model& part, State& state) const {
  CallOptions call{.state = &state, .cancelled = cancelled_};
  for (const Feature& cache : part.function().states) {
    if (cache.shape.size() >= 2 && cache.shape[cache.shape.size() - 2] == decoder_.slots_) {
      call.unread.push_back({.name = cache.name, .axis = -2, .begin = decoder_.capacity()});
    }
  }
  return call;
}

// The tokens take the last rows of the call. The padding rows before them write to slots that no token reads.
TensorMap Decoder::Sequence::run(std::span<const float> embeddings, bool wants_logits) {
  const std::int64_t rows = decoder_.rows_;
  const std::int64_t width = decoder_.width_;
  const std::int64_t slots = decoder_.slots_;
  const std::int64_t padding = rows - std::ssize(embeddings) / width;
  if (size_ + rows - padding > decoder_.capacity())
    fail("the decoder's cache holds only {} tokens", decoder_.capacity());
  std::vector<float> hidden(rows * width);
  std::ranges::copy(embeddings, hidden.begin() + padding * width);
  std::vector<std::int32_t> positions(rows);
  std::vector<float> mask(rows * slots, kMasked);
  for (std::int64_t row = 0; row < rows; ++row) {
    positions[row] = static_cast<std::int32_t>(row < padding ? decoder_.capacity() + row : size_++);
    if (row >= padding) std::fill_n(mask.begin() + row * slots, size_, 0.0F);
  }
  const TensorMap inputs{{"input_embeds", Tensor::borrow(DType::kFp32, {1, rows, width}, hidden.data())},
                         {"positions", Tensor::borrow(DType::kInt32, {rows}, positions.data())},
                         {"attention_mask", Tensor::borrow(DType::kFp32, {1, 1, rows, slots}, mask.data())}};

  CallOptions call = call_for(decoder_.first_, first_state_);
  call.unread.push_back({.name = "hidden_state", .axis = -2, .end = padding});
  const Tensor middle = decoder_.first_.predict(inputs, call).at("hidden_state").to(DType::kFp32);
  if (middle.size() != rows * width) fail("'hidden_state' has {} elements, not {}", middle.size(), rows * width);
  // The first model leaves its padding rows unspecified, so the second gets zeros there.
  std::copy_n(static_cast<const float*>(middle.data()) + padding * width, embeddings.size(),
              hidden.begin() + padding * width);

  call = call_for(decoder_.second_, second_state_);
  if (!wants_logits) call.unread.push_back({"logits"});
  return decoder_.second_.predict(inputs, call);
}

}  // namespace milrun::tasks::qwen
