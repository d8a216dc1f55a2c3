// Downloads a file into the cache, resuming and checking its digest, and tells whether a cached one is the file that
// the Hub lists.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "tasks/common/digest.h"
#include "tasks/hub/http.h"
#include "tasks/hub/listing.h"

namespace milrun::tasks {

struct Download {
  std::string url;
  HubFile file;
  std::filesystem::path blob;
  std::filesystem::path stamp;  ///< As in `is_intact`.
  std::filesystem::path lock;   ///< Shared with huggingface_hub.
  /// Told how many of the file's bytes are there.
  std::function<void(std::int64_t)> progress;
  /// Told why it waits: for another process's lock, or to retry.
  std::function<void(const std::string&)> waiting;
};

/// Makes the blob, unless another process does so first. It appears only once its size and digest are right. What
/// arrived before a failure stays in BLOB.incomplete, and the next try goes on from there.
void download(const Download& task, HttpClient& client, const HubSettings& settings);

/// Throws an error that names the folder.
void make_folders(const std::filesystem::path& folder);

/// The digest that gives `file.digest` once the file's bytes have been added.
Digest start_digest(const HubFile& file);

/// Checks the size and, if it is known, the digest. `stamp` is an empty file that has the modification time with which
/// the digest was last found right, so that an unchanged file is read only once. Follows links.
bool is_intact(const std::filesystem::path& path, const HubFile& file, const std::filesystem::path& stamp);

/// Does nothing if the cache cannot be written.
void write_stamp(const std::filesystem::path& stamp, std::filesystem::file_time_type modified);

}  // namespace milrun::tasks
