// What the files of sentence-transformers say is done before and after the model.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/json.h"
#include "tasks/hub/resolve.h"
#include "tasks/text/pooling.h"

namespace milrun::tasks {

struct SentenceConfig {
  /// Without any such files, it has the defaults below.
  static SentenceConfig read(std::span<const ModelFolder> folders);

  std::string prompt;  ///< Goes before each text.
  bool lower_case = false;
  std::int64_t max_tokens = INT64_MAX;

  std::vector<Pooling> poolings;  ///< Their results are concatenated.
  bool pools_prompt = true;
  /// What milrun cannot do between the tokens' rows and the vector, for an error. Empty if it can do it all.
  std::string unsupported;
  std::int64_t dense_width = 0;  ///< Of the vector that the last dense layer gives, if known.
  bool normalize = true;
  std::int64_t dimensions = INT64_MAX;  ///< How many of the values are kept.
};

/// The modes of a pooling module's config.json, in the order of their results.
std::vector<std::string_view> pooling_names(JsonView config);

}  // namespace milrun::tasks
