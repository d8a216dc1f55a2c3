#pragma once

#include <memory>

#include "tasks/speech/transcriber.h"

namespace milrun::tasks {

/// A folder with encoder, embedding, decoder_part1 and decoder_part2.
std::unique_ptr<Transcriber> open_qwen(const SpeechBundle& bundle);

}  // namespace milrun::tasks
