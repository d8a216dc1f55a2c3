// Which files a commit has. What the Hub says is checked here, before it can become part of a local path.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "tasks/hub/http.h"

namespace milrun::tasks {

struct HubFile {
  std::int64_t size = 0;
  /// SHA-256 for a file in Git LFS, and else Git's SHA-1. It is the blob's name in the cache. Empty if unknown.
  std::string digest;
};

/// By path.
using Listing = std::map<std::string, HubFile>;

bool is_commit_hash(std::string_view text);
bool is_sha256(std::string_view text);

/// Whether each part of the path is an ordinary name: not empty, "." or "..".
bool is_plain_path(std::string_view path);

/// Reads, and writes, a JSON array as the Hub's tree API gives it.
Listing parse_listing(std::string_view json);
std::string listing_json(const Listing& listing);

/// Reads the listing that huggingface_hub keeps in a cache's folder `trees`.
Listing parse_tree_cache(std::string_view json);

/// The Hub's API for one repository. Errors do not name the repository.
class HubApi {
 public:
  /// With `has_fallback`, as when the cache has a copy, nothing is waited for until the Hub has answered once.
  HubApi(const HubSettings& settings, std::string repository, bool has_fallback);

  std::string commit_of(const std::string& revision);
  /// `revision` is the name that led to `commit`. Some mirrors list files under that name alone.
  Listing listing_of(const std::string& commit, const std::string& revision);

  /// Whether the last request failed in a way that waiting, which was skipped, might have cured.
  bool gave_up_early() const { return has_fallback_ && last_.is_transient; }

 private:
  Listing tree_of(const std::string& revision);
  /// Returns the body.
  std::string get(const std::string& url);

  const HubSettings& settings_;
  HttpClient client_;
  std::string repository_;
  std::string base_;
  bool has_fallback_;
  HttpResponse last_;
};

/// The failure, with what to do about it.
std::string explain(const HttpResponse& response, const HubSettings& settings);

}  // namespace milrun::tasks
