#include "tasks/audio/extensions.h"

#include <algorithm>
#include <fstream>

#include "core/ascii.h"
#include "core/mapped_file.h"

namespace milrun::tasks {

std::vector<std::string> audio_extensions() {
  // The commonest come first, since a message shows those.
  return {".wav",  ".mp3",  ".flac", ".m4a",  ".ogg", ".mp4",  ".3g2",  ".3ga",  ".3gp", ".3gpp", ".aac", ".ac3",
          ".adts", ".aif",  ".aifc", ".aiff", ".amr", ".ape",  ".asf",  ".au",   ".avi", ".awb",  ".bwf", ".caf",
          ".divx", ".dsf",  ".dss",  ".dts",  ".dv",  ".eac3", ".ec3",  ".f4a",  ".f4v", ".flv",  ".m2a", ".m2t",
          ".m2ts", ".m4b",  ".m4p",  ".m4r",  ".m4v", ".mka",  ".mkv",  ".mov",  ".mp1", ".mp2",  ".mpa", ".mpc",
          ".mpe",  ".mpeg", ".mpg",  ".mpga", ".mts", ".mxf",  ".nut",  ".oga",  ".ogm", ".ogv",  ".ogx", ".opus",
          ".qt",   ".qta",  ".ra",   ".rf64", ".rm",  ".rmvb", ".shn",  ".snd",  ".sph", ".spx",  ".tak", ".thd",
          ".ts",   ".tta",  ".vob",  ".voc",  ".w64", ".wave", ".weba", ".webm", ".wma", ".wmv",  ".wtv", ".wv"};
}

bool is_source_code(const std::filesystem::path& path) {
  // The endings that source code shares: TypeScript, device trees and Squirrel.
  const std::string ending = lower_case(path.extension().string());
  if (ending != ".ts" && ending != ".mts" && ending != ".dts" && ending != ".nut") return false;
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return false;
  std::ifstream file(path, std::ios::binary);
  if (!file) return false;
  std::string start(4096, '\0');
  start.resize(file.read(start.data(), std::ssize(start)).gcount());
  // A Git LFS pointer stands for a recording, and reading it says so.
  return !is_lfs_pointer(start) &&
         std::ranges::none_of(start, [](unsigned char byte) { return byte < '\t' || byte == 0xFF; });
}

}  // namespace milrun::tasks
