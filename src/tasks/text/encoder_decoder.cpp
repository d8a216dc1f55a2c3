#include "tasks/text/encoder_decoder.h"

#include <algorithm>

#include "core/error.h"
#include "core/place.h"
#include "tasks/tokenizer/vocabulary.h"

namespace milrun::tasks {
namespace {

/// For a decoder that takes any length: a model that never ends must not run for ever.
constexpr std::int64_t kMostTokens = 1024;

Model open_part(const ModelFolder& folder, std::string_view part, const Options& options) {
  const std::vector<std::string> models = folder.models();
  std::vector<std::string> found;
  for (const std::string& model : models) {
    if (mentions(std::filesystem::path(model).filename().string(), {part})) found.push_back(model);
  }
  // Bundles often hold a model both compiled and as a package.
  const auto stem = [](const std::string& model) { return std::filesystem::path(model).replace_extension(); };
  if (!found.empty() && std::ranges::all_of(found, [&](const auto& model) { return stem(model) == stem(found[0]); })) {
    return Model(folder.fetch(found[0]), options);
  }
  if (models == std::vector<std::string>{""}) {
    fail_input("{} is one model; name the folder that holds both the encoder and the decoder", folder.name_of());
  }
  fail("{} must hold one model with '{}' in its name, but it has {}", folder.name_of(), part, quoted_list(models));
}

const Feature& output_named(const Model& model, std::string_view word) {
  const std::vector<Feature>& outputs = model.function().outputs;
  const auto found =
      std::ranges::find_if(outputs, [&](const Feature& output) { return mentions(output.name, {word}); });
  if (found == outputs.end() && outputs.size() != 1) fail("no output has '{}' in its name", word);
  return found == outputs.end() ? outputs[0] : *found;
}

}  // namespace

EncoderDecoder::EncoderDecoder(const ModelFolder& folder, const Options& options)
    : encoder_(open_part(folder, "encoder", options)),
      decoder_(open_part(folder, "decoder", options)),
      config_({&folder, 1}) {
  at_place(folder.name_of(), [&] {
    read_interfaces();
    read_special_ids(folder);
    vocabulary_size_ = logits_.shape[2];
    if (vocabulary_size_ < 0) vocabulary_size_ = std::ssize(next_logits(bind({padding_}, {}), {start_}, {}));
  });
}

void EncoderDecoder::read_interfaces() {
  encoder_inputs_.emplace(encoder_.function().inputs);
  states_output_ = output_named(encoder_, "hidden").name;
  std::vector<Feature> own;
  for (const Feature& input : decoder_.function().inputs) {
    if (input.shape.size() == 3 && states_input_.empty()) {
      states_input_ = input.name;
      states_lengths_ = Lengths(input, 1);
    } else if (mentions(input.name, {"mask"}) && !mentions(input.name, {"decoder"})) {
      states_mask_ = input.name;
    } else {
      own.push_back(input);
    }
  }
  if (states_input_.empty()) fail("the decoder has no input for the encoder's hidden states");
  if (!decoder_.function().states.empty()) fail("the decoder keeps a state, which is not supported");
  decoder_inputs_.emplace(own);
  logits_ = output_named(decoder_, "logit");
  if (logits_.shape.size() != 3) fail("the decoder's output '{}' is not [1, tokens, vocabulary]", logits_.name);
}

void EncoderDecoder::read_special_ids(const ModelFolder& folder) {
  for (const std::string file : {"config.json", "generation_config.json", "g2p_config.json"}) {
    if (!folder.has(file)) continue;
    const JsonDocument config = JsonDocument::read(folder.fetch(file));
    if (!config["pad_token_id"].is_null()) padding_ = read_id(config["pad_token_id"]);
    if (!config["decoder_start_token_id"].is_null()) start_ = read_id(config["decoder_start_token_id"]);
    const JsonView ends = config["eos_token_id"];
    if (ends.is_null()) continue;
    ends_.clear();
    for (const JsonView& end : ends.as_list()) {
      ends_.insert(read_id(end));
    }
  }
}

std::int64_t EncoderDecoder::longest_input() const {
  return std::min(encoder_inputs_->lengths().longest(), states_lengths_.longest());
}

Model EncoderDecoder::bind(const TokenIds& input, const Cancelled& cancelled) const {
  std::optional<std::int64_t> length = encoder_inputs_->lengths().fit(input.size());
  while (length && states_lengths_.fit(*length) != length) {
    length = states_lengths_.fit(*length);
    if (length) length = encoder_inputs_->lengths().fit(*length);
  }
  if (!length) fail_input("the encoder and the decoder share no length that holds {} tokens", input.size());
  const TensorMap encoded =
      encoder_.predict(encoder_inputs_->make({input}, *length, {.padding = padding_}), {.cancelled = cancelled});
  TensorMap fixed = {{states_input_, encoded.at(states_output_)}};
  if (!states_mask_.empty()) {
    std::vector<std::int32_t> mask(input.size(), 1);
    mask.resize(*length);
    fixed.set(states_mask_, Tensor({1, *length}, mask));
  }
  return decoder_.with_bound_inputs(fixed);
}

std::vector<float> EncoderDecoder::next_logits(const Model& bound, const TokenIds& ids,
                                               const Cancelled& cancelled) const {
  const std::int64_t count = std::ssize(ids);
  const std::int64_t length = decoder_inputs_->lengths().fit(count).value_or(count);
  CallOptions options = {.cancelled = cancelled};
  // Some decoders give the last row alone.
  if (logits_.shape[1] != 1) options.unread = {{logits_.name, 1, 0, count - 1}, {logits_.name, 1, count}};
  const Tensor logits =
      bound.predict(decoder_inputs_->make({ids}, length, {.padding = padding_}), options).at(logits_.name);
  const std::vector<std::int64_t>& shape = logits.shape();
  if (shape.size() != 3 || shape[0] == 0 || (shape[1] != length && shape[1] != 1)) {
    fail("the decoder's output '{}' does not have a row for each token", logits_.name);
  }
  const std::int64_t row = shape[1] == 1 ? 0 : count - 1;
  return finite_values(logits, logits_.name, row * shape[2], (row + 1) * shape[2]);
}

Decoding EncoderDecoder::decoding_for(const GenerateOptions& options) const {
  Decoding decoding = config_.decoding_for(options, 1);
  if (!decoding.stop.empty()) {
    fail("'stop_strings' are not supported for an encoder and a decoder. To go without, add --no-generation-config");
  }
  return decoding;
}

Decoded EncoderDecoder::decode(const TokenIds& input, const Decoding& decoding, const Cancelled& cancelled) const {
  const Model bound = bind(input, cancelled);
  const std::int64_t most_tokens =
      std::min(decoding.max_tokens.value_or(kMostTokens), decoder_inputs_->lengths().longest());
  TokenSampler sampler(decoding.sampling);
  TokenIds ids = {start_};
  bool finished = false;
  while (!finished && std::ssize(ids) <= most_tokens) {
    std::vector<float> logits = next_logits(bound, ids, cancelled);
    decoding.processor.apply(logits, ids, 1, ends_);
    const TokenId next = sampler.choose(logits);
    finished = ends_.contains(next);
    if (!finished) ids.push_back(next);
  }
  // An end token that was forced at the limit does not mean that the model had finished.
  if (!decoding.processor.forced_last.empty() && std::ssize(ids) == decoding.max_tokens) finished = false;
  return {{ids.begin() + 1, ids.end()}, finished};
}

}  // namespace milrun::tasks
