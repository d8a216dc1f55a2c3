#pragma once

#include <memory>

#include "tasks/speech/transcriber.h"

namespace milrun::tasks {

/// A folder with Encoder, Decoder, JointDecisionv3 or JointDecision, the vocabulary, and perhaps Preprocessor.
std::unique_ptr<Transcriber> open_parakeet(const SpeechBundle& bundle);

}  // namespace milrun::tasks
