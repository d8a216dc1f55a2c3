// What the server is started with.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "milrun/model.h"

namespace milrun::server {

using Seconds = std::chrono::duration<double>;

/// Options of the kinds of task in tasks/kinds.h, each by its name and with its value as text.
using TaskOptions = std::map<std::string, std::string>;

struct ModelSource {
  std::string name;   ///< What requests call it.
  std::string model;  ///< A model or a bundle, on disk or named with "hf:".
  TaskOptions task_options;
};

struct Settings {
  std::vector<ModelSource> models;
  Options options;
  TaskOptions task_options;  ///< For all the models.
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

}  // namespace milrun::server
