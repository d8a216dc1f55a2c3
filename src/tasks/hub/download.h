#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "tasks/hub/http.h"
#include "tasks/hub/listing.h"

namespace milrun::tasks {

struct Download {
  std::string url;
  HubFile file;
  std::filesystem::path blob;
  std::filesystem::path lock;  ///< Shared with huggingface_hub.
  /// Told how many of the file's bytes are there.
  std::function<void(std::int64_t)> progress;
  /// Called once if another process holds the lock.
  std::function<void()> waiting;
};

/// Makes the blob, unless another process does so first. It appears only once its size and digest are right. What
/// arrived before a failure stays in BLOB.incomplete, and the next try goes on from there.
void download(const Download& task, HttpClient& client, const HubSettings& settings);

/// Follows links.
bool has_size(const std::filesystem::path& path, std::int64_t size);

/// Throws an error that names the folder.
void make_folders(const std::filesystem::path& folder);

}  // namespace milrun::tasks
