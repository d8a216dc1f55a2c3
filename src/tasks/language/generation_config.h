// How tokens are chosen: what the caller asks for, and where that is silent, what the model's files do.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"
#include "tasks/hub/resolve.h"
#include "tasks/language/logits_processor.h"
#include "tasks/language/sampler.h"

namespace milrun::tasks {

struct GenerateOptions {
  std::optional<std::int64_t> max_tokens;  ///< By default, as many as the context has room for.
  SamplingOptions sampling;
  std::vector<std::string> stop;  ///< The text ends before the first of these.
  std::optional<double> repetition_penalty;
  bool use_generation_config = true;

  /// Throws an input error for a value out of range.
  void check() const;
};

/// The settings for one prompt.
struct Decoding {
  std::optional<std::int64_t> max_tokens;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  LogitsProcessor processor;
};

class GenerationConfig {
 public:
  GenerationConfig() = default;
  /// Reads the nearest generation_config.json, or else config.json, where older models keep the same settings.
  explicit GenerationConfig(std::span<const ModelFolder> folders);

  /// Throws if a setting that would apply is out of range or not supported.
  Decoding decoding_for(const GenerateOptions& given, std::int64_t prompt_tokens) const;

 private:
  std::string name_;
  JsonDocument file_;
};

}  // namespace milrun::tasks
