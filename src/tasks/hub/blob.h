// Whether a file in the cache is the one that the Hub lists.
#pragma once

#include <filesystem>

#include "tasks/digest.h"
#include "tasks/hub/listing.h"

namespace milrun::tasks {

/// The digest that gives `file.digest` once the file's bytes have been added.
Digest start_digest(const HubFile& file);

/// Checks the size and, if it is known, the digest. `stamp` is an empty file that has the modification time with which
/// the digest was last found right, so that an unchanged file is read only once. Follows links.
bool is_intact(const std::filesystem::path& path, const HubFile& file, const std::filesystem::path& stamp);

/// Does nothing if the cache cannot be written.
void write_stamp(const std::filesystem::path& stamp, std::filesystem::file_time_type modified);

}  // namespace milrun::tasks
