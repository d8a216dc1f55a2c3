// Serves models over HTTP.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/model.h"

namespace milrun::server {

using Seconds = std::chrono::duration<double>;

struct ModelSource {
  std::string name;       ///< What requests call it.
  std::string model;      ///< A model or a bundle, on disk or named with "hf:".
  std::string tokenizer;  ///< Empty looks beside it.
  // For embeddings, as the options of `milrun embed`.
  std::string tokenizer_class;
  std::string pooling;
  std::optional<std::string> prompt;
  std::optional<std::int32_t> padding_id;
  std::optional<std::int32_t> first_position;
};

struct Settings {
  std::vector<ModelSource> models;
  Options options;
  bool truncate = false;   ///< Cut a text that is too long to embed, which is otherwise refused.
  bool normalize = false;  ///< Scale embeddings to length 1 even where a model's files do not.
  std::string host = "127.0.0.1";
  std::uint16_t port = 8000;
  std::string api_key;  ///< Empty lets anyone in.
  int workers = 0;      ///< How many requests run at once. 0 means one a thread.
  std::size_t max_body = 64 << 20;
  std::size_t max_queue = 128;
  std::size_t max_sequences = 32;
  Seconds timeout{300};
  Seconds sequence_timeout{300};
  /// Tells the operator something. Only the thread that called `serve` calls it.
  std::function<void(std::string_view kind, std::string_view message)> report;
};

/// Loads the models, and returns after SIGTERM or SIGINT, once the requests that had begun are answered.
void serve(const Settings& settings);

}  // namespace milrun::server
