#include "tasks/hub/name.h"

#include <algorithm>
#include <utility>

#include "core/ascii.h"
#include "core/error.h"
#include "tasks/hub/http.h"
#include "tasks/hub/listing.h"

namespace milrun::tasks {
namespace {

/// The first `count` parts of a path, and the rest.
std::pair<std::string_view, std::string_view> split_after(std::string_view path, int count) {
  for (size_t slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/', slash + 1)) {
    if (--count == 0) return {path.substr(0, slash), path.substr(slash + 1)};
  }
  return {path, ""};
}

HubName parse_with_revision_last(std::string_view text) {
  const size_t at = text.rfind('@');
  const auto [repository, path] = split_after(trimmed(text.substr(0, at), "/"), 2);
  return {std::string(repository), std::string(path),
          at == std::string_view::npos ? kDefaultRevision : url_unescaped(text.substr(at + 1))};
}

HubName parse_address(std::string_view text) {
  const auto [kind, rest] = split_after(text, 1);
  if (kind == "datasets" || kind == "spaces" || kind == "kernels" || kind == "buckets")
    fail_input("milrun reads only model repositories, not {}", kind);
  if (kind == "models") text = rest;
  const size_t at = text.find('@');
  if (at == std::string_view::npos || std::ranges::count(text.substr(0, at), '/') > 1)
    return parse_with_revision_last(text);
  // Any other revision with a slash is percent-encoded.
  const std::string_view tail = text.substr(at + 1);
  const bool is_special = tail.starts_with("refs/pr/") || tail.starts_with("refs/convert/");
  const auto [revision, path] = split_after(tail, is_special ? 3 : 1);
  return {std::string(text.substr(0, at)), std::string(path), url_unescaped(revision)};
}

bool is_repository_id(const std::string& id) {
  constexpr const char* kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_./";
  return id.find_first_not_of(kLetters) == std::string::npos && is_plain_path(id) && id.find("--") == std::string::npos;
}

}  // namespace

HubName HubName::parse(std::string_view text) {
  text.remove_prefix(kHubPrefix.size());
  // One slash is enough, since pathlib makes "hf:/" of "hf://".
  HubName name = text.starts_with('/') ? parse_address(trimmed(text, "/")) : parse_with_revision_last(text);
  if (name.repository.empty() || name.revision.empty() || !(name.path.empty() || is_plain_path(name.path)))
    fail_input("expected hf:OWNER/REPO[/FOLDER][@REVISION] or hf://OWNER/REPO[@REVISION][/FOLDER]");
  if (!is_repository_id(name.repository))
    fail_input("'{}' is not a repository's name, such as OWNER/REPO", name.repository);
  if (!is_plain_path(name.revision)) fail_input("'{}' is not a branch, a tag or a commit", name.revision);
  return name;
}

std::string HubName::text() const {
  // With no owner, only the revision shows where the repository's name ends.
  if (repository.find('/') == std::string::npos && !path.empty())
    return fmt::format("hf://{}@{}/{}", repository, url_escaped(revision), path);
  const bool is_default = revision == kDefaultRevision && path.find('@') == std::string::npos;
  return fmt::format("hf:{}{}{}{}", repository, path.empty() ? "" : "/", path,
                     is_default ? "" : "@" + url_escaped(revision, "/+"));
}

}  // namespace milrun::tasks
