#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tasks/hub/listing.h"
#include "tasks/hub/name.h"
#include "tasks/hub/settings.h"

namespace milrun::tasks {

/// One revision of a repository, and its folder in the Hugging Face cache:
///
///     models--OWNER--REPO/refs/REVISION           the commit
///                         blobs/DIGEST
///                         snapshots/COMMIT/PATH   a link to a blob
///                         trees/COMMIT.json       the listing, if huggingface_hub kept one
///                         .milrun/COMMIT.json     the listing, if milrun asked for it
///                         .milrun/checked/DIGEST  the stamp of `is_intact`
class Repository {
 public:
  /// Asks the Hub what the revision holds, and falls back on the cache. A failing Hub is waited for only if the cache
  /// lacks the name's path, and the caller has no alternative. Errors do not name the repository.
  Repository(const HubName& name, bool has_alternative);

  /// Whether the cache has any file of this name. It needs no network.
  static bool is_cached(const HubName& name) { return Repository(name).has_cached(name.path); }

  /// As in "hf:OWNER/REPO/PATH@REVISION".
  std::string name_of(const std::string& path) const { return HubName{id_, path, revision_}.text(); }
  const std::string& commit() const { return commit_; }
  const Listing& files() const { return files_; }
  /// Why the Hub cannot be used; empty if it can.
  const std::string& offline_cause() const { return offline_cause_; }
  /// False if only the cached files are known.
  bool knows_all_files() const { return knows_all_files_; }

  std::filesystem::path snapshot() const { return folder_ / "snapshots" / commit_; }
  /// Makes sure that these files, which are among `files()`, are in the snapshot.
  void fetch(const std::vector<std::string>& paths) const;

 private:
  explicit Repository(const HubName& name);

  std::filesystem::path listing_path() const { return folder_ / ".milrun" / (commit_ + ".json"); }
  std::filesystem::path stamp_of(const HubFile& file) const { return folder_ / ".milrun" / "checked" / file.digest; }
  std::string cached_commit() const;
  bool has_cached(const std::string& path) const;
  bool read_cached_listing();
  void ask_hub(HubApi& api);
  void use_cache();
  void remember_revision() const;
  /// Copies a cached file that is not the listed one, if there is any, since someone may have edited it.
  void set_aside(const std::string& path) const;
  void download_blobs(const std::vector<std::string>& paths) const;
  void link(const std::string& path) const;

  HubSettings settings_ = HubSettings::from_environment();
  std::string id_;
  std::string revision_;
  std::filesystem::path folder_;
  std::string commit_;
  Listing files_;
  std::string offline_cause_;
  bool knows_all_files_ = true;
  bool may_download_ = true;
};

}  // namespace milrun::tasks
