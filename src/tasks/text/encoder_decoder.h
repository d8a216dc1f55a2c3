// Decoding with an encoder and a decoder that has no cache, as T5 and its kin are converted.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "tasks/language/generation_config.h"
#include "tasks/text/text_model.h"

namespace milrun::tasks {

struct Decoded {
  TokenIds ids;           ///< Without the start and the end.
  bool finished = false;  ///< False if the limit came before the end.
};

/// Any number of threads may use it.
class EncoderDecoder {
 public:
  /// The folder holds one model with "encoder" in its name and one with "decoder".
  EncoderDecoder(const ModelFolder& folder, const Options& options);

  const Model& encoder() const { return encoder_; }
  /// How many ids the decoder chooses from.
  std::int64_t vocabulary_size() const { return vocabulary_size_; }
  std::int64_t longest_input() const;

  /// Completes the options from the folder's generation_config.json. Throws if that cannot be followed.
  Decoding decoding_for(const GenerateOptions& options) const;
  Decoded decode(const TokenIds& input, const Decoding& decoding, const Cancelled& cancelled) const;

 private:
  void read_interfaces();
  void read_special_ids(const ModelFolder& folder);
  /// The decoder with the encoder's result bound to it.
  Model bind(const TokenIds& input, const Cancelled& cancelled) const;
  std::vector<float> next_logits(const Model& bound, const TokenIds& ids, const Cancelled& cancelled) const;

  Model encoder_;
  Model decoder_;
  std::optional<TokenInputs> encoder_inputs_;
  std::optional<TokenInputs> decoder_inputs_;
  std::string states_output_;
  std::string states_input_;
  std::string states_mask_;  ///< Empty if the decoder takes none.
  Lengths states_lengths_;
  Feature logits_;
  GenerationConfig config_;
  std::int64_t vocabulary_size_ = 0;
  // T5's, unless a configuration says otherwise.
  TokenId padding_ = 0;
  TokenId start_ = 0;
  std::set<TokenId> ends_ = {1};
};

}  // namespace milrun::tasks
