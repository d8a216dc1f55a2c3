// The files that are taken for recordings when a folder is searched.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace milrun::tasks {

/// Those of audio and of video, in lower case.
std::vector<std::string> audio_extensions();

/// Whether this is text with an ending that recordings share, as TypeScript shares .ts and .mts with MPEG streams.
bool is_source_code(const std::filesystem::path& path);

}  // namespace milrun::tasks
