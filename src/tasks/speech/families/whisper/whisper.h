#pragma once

#include <memory>

#include "tasks/speech/transcriber.h"

namespace milrun::tasks {

/// A folder with MelSpectrogram, AudioEncoder and TextDecoder.
std::unique_ptr<Transcriber> open_whisperkit(const SpeechBundle& bundle);

}  // namespace milrun::tasks
