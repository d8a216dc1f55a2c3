#include "tasks/hub/repository.h"

#include <algorithm>
#include <fstream>
#include <set>
#include <sstream>

#include "core/error.h"
#include "core/file_version.h"
#include "core/mapped_file.h"
#include "core/staged_files.h"
#include "tasks/common/progress.h"
#include "tasks/hub/download.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;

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

/// The listing is read and not mapped. A batch fingerprints every mapped file, and would otherwise see a changed model
/// whenever the Hub is out of reach.
std::string read_listing(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path, std::ios::binary).rdbuf();
  return std::move(text).str();
}

Listing files_below(const fs::path& folder) {
  Listing files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::error_code is_no_file;
    const auto size = static_cast<std::int64_t>(entry->file_size(is_no_file));
    if (is_no_file) continue;
    // A blob is named by its ETag. A mirror's ETag of 40 digits need not be Git's hash.
    const std::string blob = fs::read_symlink(entry->path(), is_no_file).filename();
    files[entry->path().lexically_relative(folder)] = {size, is_sha256(blob) ? blob : ""};
  }
  return files;
}

}  // namespace

Repository::Repository(const HubName& name) : id_(name.repository), revision_(name.revision) {
  std::string folder = "models--" + id_;
  if (const size_t slash = folder.find('/'); slash != std::string::npos) folder.replace(slash, 1, "--");
  folder_ = settings_.cache / folder;
}

Repository::Repository(const HubName& name, bool has_alternative) : Repository(name) {
  if (!settings_.offline_by.empty()) {
    offline_cause_ = settings_.offline_by + " is set";
    may_download_ = false;
    use_cache();
    return;
  }
  HubApi api(settings_, id_, has_alternative || has_cached(name.path));
  try {
    ask_hub(api);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kCancelled) throw;
    offline_cause_ = error.what();
    // The Hub was not waited for, since the cache has a copy. If that turns out to lack a file, the Hub is tried again.
    may_download_ = api.gave_up_early();
    use_cache();
    print_message(
        "note", fmt::format("using the cached copy of {}, at commit {:.7}: {}", name_of(""), commit_, offline_cause_));
  }
}

std::string Repository::cached_commit() const {
  if (is_commit_hash(revision_)) return revision_;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision_) >> commit;
  return is_commit_hash(commit) ? commit : "";
}

bool Repository::has_cached(const std::string& path) const {
  const std::string commit = cached_commit();
  std::error_code error;
  return !commit.empty() && !fs::is_empty(folder_ / "snapshots" / commit / path, error) && !error;
}

bool Repository::read_cached_listing() {
  try {
    std::error_code error;
    files_ = fs::exists(listing_path(), error)
                 ? parse_listing(read_listing(listing_path()))
                 : parse_tree_cache(read_listing(folder_ / "trees" / (commit_ + ".json")));
    return true;
  } catch (const Error&) {
    return false;
  }
}

void Repository::ask_hub(HubApi& api) {
  commit_ = is_commit_hash(revision_) ? revision_ : api.commit_of(revision_);
  // A gated repository hides its digests until one is let in.
  const auto has_digest = [](const auto& entry) { return !entry.second.digest.empty(); };
  if (!read_cached_listing() || !std::ranges::all_of(files_, has_digest)) {
    files_ = api.listing_of(commit_, revision_);
    // huggingface_hub reports a repository that has no `snapshots` folder as damaged.
    std::error_code error;
    fs::create_directories(snapshot().parent_path(), error);
    write_if_possible(listing_path(), listing_json(files_));
  }
  // The revision keeps pointing at an older cached commit until this one has files too, so that offline use goes on
  // working.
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
  // huggingface_hub reports a reference that has no snapshot as damaged.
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
    if (is_intact(snapshot() / path, file, stamp_of(file))) continue;
    if (may_download_) set_aside(path);
    unlinked.push_back(path);
    std::error_code error;
    const bool has_changed = fs::exists(snapshot() / path, error);
    if ((may_download_ || !has_changed) && !file.digest.empty() &&
        is_intact(folder_ / "blobs" / file.digest, file, stamp_of(file)))
      continue;
    if (!may_download_) {
      fail_environment("{} {} the cache {}, and {}", name_of(path),
                       has_changed ? "has been changed or damaged in" : "is not in", settings_.cache.string(),
                       offline_cause_);
    }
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

void Repository::set_aside(const std::string& path) const {
  const fs::path changed = snapshot() / path;
  const std::string version = file_version(changed);
  if (version.empty()) return;
  const fs::path copy = folder_ / ".milrun" / "changed" / version / changed.filename();
  make_folders(copy.parent_path());
  std::error_code error;
  fs::copy_file(changed, copy, fs::copy_options::overwrite_existing, error);
  if (error) fail_environment("cannot write {}: {}", copy.string(), error.message());
  print_message("note",
                fmt::format("{} has been changed or damaged in the cache, so the Hub's replaces it; it is kept as {}",
                            name_of(path), copy.string()));
}

void Repository::download_blobs(const std::vector<std::string>& paths) const {
  constexpr double kWorthANote = 10e6;
  double total = 0;
  for (const std::string& path : paths) total += static_cast<double>(files_.at(path).size);
  const std::string total_text = size_text(static_cast<std::int64_t>(std::min(total, 1e18)));
  if (total > kWorthANote && settings_.shows_progress)
    print_message("note", fmt::format("fetching {} from {}", total_text, name_of("")));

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
    const auto waiting = [&](const std::string& why) {
      bar.clear();
      print_message("note", fmt::format("{}: {}", name_of(path), why));
    };
    try {
      download({.url = fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, commit_, url_escaped(path, "/")),
                .file = file,
                .blob = folder_ / "blobs" / file.digest,
                .stamp = stamp_of(file),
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
  if (is_intact(pointer, file, stamp_of(file))) return;
  fs::remove(pointer, error);
  fs::create_symlink(target, pointer, error);
  if (is_intact(pointer, file, stamp_of(file))) return;
  // Some file systems have no links.
  StagedFiles copy;
  copy.add(pointer, [&](StagedFiles::Sink sink) { sink(map_file(blob).text()); });
  copy.commit();
}

}  // namespace milrun::tasks
