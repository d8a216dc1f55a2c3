#pragma once

#include <string>
#include <vector>

namespace milrun::tasks {

/// The files that are taken for recordings when a folder is searched.
inline std::vector<std::string> audio_extensions() {
  return {".aac", ".aif", ".aiff", ".amr", ".au",  ".caf",  ".flac", ".m4a", ".m4b",  ".mka", ".mkv",
          ".mov", ".mp3", ".mp4",  ".oga", ".ogg", ".opus", ".w64",  ".wav", ".webm", ".wma"};
}

}  // namespace milrun::tasks
