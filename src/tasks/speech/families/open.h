// Opens a speech bundle of any family. Each family has a folder here, and a row in the table of open.cpp.
#pragma once

#include <memory>

#include "tasks/speech/transcriber.h"

namespace milrun::tasks {

/// Tells the family by the bundle's files, and checks their interfaces.
std::unique_ptr<Transcriber> open_transcriber(const SpeechBundle& bundle);

/// Whether the folder has the files of a family that `open_transcriber` knows.
bool is_speech_bundle(const ModelFolder& folder);

}  // namespace milrun::tasks
