#pragma once

#include <filesystem>
#include <string>

namespace milrun {

/// Changes when a file's contents do, and stays when it is renamed or copied with its time. It is made of the size, the
/// time, and a checksum of 16 pages, since some build tools give all files one time. Empty unless the file is regular.
std::string file_version(int descriptor);
std::string file_version(const std::filesystem::path& path);

/// The size, and a checksum of all the bytes. Reading them adds nothing to the resident memory.
std::string file_checksum(int descriptor);

}  // namespace milrun
