#include "tasks/hub/repository.h"

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <set>

#include "core/error.h"
#include "core/mapped_file.h"
#include "core/staged_files.h"
#include "tasks/hub/download.h"
#include "tasks/progress.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;

bool is_repository_id(const std::string& id) {
  constexpr const char* kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_./";
  return id.find_first_not_of(kLetters) == std::string::npos && is_plain_path(id) && std::ranges::count(id, '/') <= 1 &&
         id.find("--") == std::string::npos;
}

/// For what only saves time later: a cache that cannot be written may still have all the files.
void write_if_possible(const fs::path& path, std::string_view text) {
  try {
    make_folders(path.parent_path());
    StagedFiles files;
    files.add(path, [&](StagedFiles::Sink sink) { sink(text); });
    files.commit();
  } catch (const Error&) {
    return;
  }
}

void note(const HubSettings& settings, std::string message) {
  std::ranges::replace_if(message, [](unsigned char c) { return c < ' '; }, '?');
  if (settings.shows_progress) std::fputs(fmt::format("note: {}\n", message).c_str(), stderr);
}

Listing files_below(const fs::path& folder) {
  Listing files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code is_no_file;
    const auto size = static_cast<std::int64_t>(entry->file_size(is_no_file));
    if (!is_no_file) files[entry->path().lexically_relative(folder)] = {.size = size};
  }
  return files;
}

}  // namespace

Repository::Repository(std::string id, std::string revision) : id_(std::move(id)), revision_(std::move(revision)) {
  if (!is_repository_id(id_)) fail_input("'{}' is not a repository's name, such as OWNER/REPO", id_);
  if (!is_plain_path(revision_)) fail_input("'{}' is not a branch, a tag or a commit", revision_);
  std::string name = "models--" + id_;
  if (const size_t slash = name.find('/'); slash != std::string::npos) name.replace(slash, 1, "--");
  folder_ = settings_.cache / name;
  if (!settings_.offline_by.empty()) {
    offline_cause_ = settings_.offline_by + " is set";
    use_cache();
    return;
  }
  try {
    ask_hub();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kCancelled) throw;
    offline_cause_ = error.what();
    use_cache();
    note(settings_, fmt::format("using the cached copy of {}: {}", name_of(""), offline_cause_));
  }
}

std::string Repository::name_of(const std::string& path) const {
  const bool is_default = revision_ == "main" && path.find('@') == std::string::npos;
  return fmt::format("hf:{}{}{}{}", id_, path.empty() ? "" : "/", path, is_default ? "" : "@" + revision_);
}

std::string Repository::cached_commit() const {
  if (is_commit_hash(revision_)) return revision_;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision_) >> commit;
  return is_commit_hash(commit) ? commit : "";
}

bool Repository::read_cached_listing() {
  try {
    files_ = parse_listing(map_file(listing_path()).text());
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Repository::ask_hub() {
  HubApi api(settings_, id_);
  commit_ = is_commit_hash(revision_) ? revision_ : api.commit_of(revision_);
  // A gated repository hides its digests until one is let in.
  const auto has_digest = [](const auto& entry) { return !entry.second.digest.empty(); };
  if (!read_cached_listing() || !std::ranges::all_of(files_, has_digest)) {
    files_ = api.listing_of(commit_, revision_);
    // huggingface_hub takes a repository without this folder for damage.
    std::error_code error;
    fs::create_directories(snapshot().parent_path(), error);
    write_if_possible(listing_path(), listing_json(files_));
  }
  // An older commit, whose files are here, stays the one to use offline until this one has some too.
  if (cached_commit().empty()) remember_revision();
}

void Repository::use_cache() {
  commit_ = cached_commit();
  if (!commit_.empty() && read_cached_listing()) return;
  knows_all_files_ = false;
  files_ = commit_.empty() ? Listing() : files_below(snapshot());
  if (files_.empty()) fail_environment("{}, and the cache {} has no copy", offline_cause_, settings_.cache.string());
}

void Repository::remember_revision() const {
  if (cached_commit() == commit_) return;
  // huggingface_hub takes a reference without a snapshot for damage.
  std::error_code error;
  fs::create_directories(snapshot(), error);
  write_if_possible(folder_ / "refs" / revision_, commit_);
}

void Repository::fetch(const std::vector<std::string>& paths) const {
  std::vector<std::string> unlinked;
  std::vector<std::string> absent;
  std::set<std::string> digests;
  for (const std::string& path : paths) {
    const HubFile& file = files_.at(path);
    if (has_size(snapshot() / path, file.size)) continue;
    unlinked.push_back(path);
    if (!file.digest.empty() && has_size(folder_ / "blobs" / file.digest, file.size)) continue;
    if (!offline_cause_.empty())
      fail_environment("{} is not in the cache {}, and {}", name_of(path), settings_.cache.string(), offline_cause_);
    if (file.digest.empty()) {
      fail_environment(
          "cannot fetch {}: the Hub lists no checksum for it; if the repository is gated, accept its "
          "terms on its page, and set HF_TOKEN",
          name_of(path));
    }
    if (digests.insert(file.digest).second) absent.push_back(path);
  }
  if (!absent.empty()) download_blobs(absent);
  for (const std::string& path : unlinked) link(path);
  if (offline_cause_.empty()) remember_revision();
}

void Repository::download_blobs(const std::vector<std::string>& paths) const {
  constexpr double kWorthANote = 10e6;
  double total = 0;
  for (const std::string& path : paths) total += static_cast<double>(files_.at(path).size);
  const std::string total_text = size_text(static_cast<std::int64_t>(std::min(total, 1e18)));
  if (total > kWorthANote) note(settings_, fmt::format("fetching {} from {}", total_text, name_of("")));

  HttpClient client(settings_);
  ProgressBar bar;
  std::int64_t done = 0;
  for (const std::string& path : paths) {
    const HubFile& file = files_.at(path);
    const auto progress = [&](std::int64_t bytes) {
      if (!settings_.shows_progress) return;
      bar.show(static_cast<double>(done + bytes) / total,
               fmt::format("{} of {}, {}", size_text(done + bytes), total_text, path));
    };
    const auto waiting = [&] {
      bar.clear();
      note(settings_, fmt::format("waiting for another process, which is fetching {}", name_of(path)));
    };
    try {
      download({.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, commit_, url_escaped(path, "/")),
                .file = file,
                .blob = folder_ / "blobs" / file.digest,
                .lock = settings_.cache / ".locks" / folder_.filename() / (file.digest + ".lock"),
                .progress = progress,
                .waiting = waiting},
               client, settings_);
    } catch (const Error& error) {
      rethrow_at("cannot fetch " + name_of(path), error);
    }
    done += file.size;
  }
}

void Repository::link(const std::string& path) const {
  const HubFile& file = files_.at(path);
  const fs::path blob = folder_ / "blobs" / file.digest;
  const fs::path pointer = snapshot() / path;
  const fs::path target = blob.lexically_relative(pointer.parent_path());
  make_folders(pointer.parent_path());
  std::error_code error;
  fs::create_symlink(target, pointer, error);
  if (has_size(pointer, file.size)) return;
  fs::remove(pointer, error);
  fs::create_symlink(target, pointer, error);
  if (has_size(pointer, file.size)) return;
  // Some file systems have no links.
  StagedFiles copy;
  copy.add(pointer, [&](StagedFiles::Sink sink) { sink(map_file(blob).text()); });
  copy.commit();
}

}  // namespace milrun::tasks
