// What the files beside an audio model say about its front end and its pooling.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tasks/hub/resolve.h"

namespace milrun::tasks {

/// The front ends of a model that takes samples.
inline constexpr std::string_view kPlainSamples = "samples";
inline constexpr std::string_view kNormalizedSamples = "samples,normalize=mean-deviation";

/// The front end of transformers' feature extractor, as `--front-end` spells it. It is read from the first of `folders`
/// that has its settings. Throws if none has, or if milrun has no such front end.
std::string configured_front_end(const std::vector<ModelFolder>& folders);

/// The pooling of sentence-transformers, or "" if none is configured. Throws unless it is "mean" or "max".
std::string configured_pooling(const std::vector<ModelFolder>& folders);

}  // namespace milrun::tasks
