#include "tasks/hub/listing.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/ascii.h"
#include "core/error.h"
#include "tasks/hub/backoff.h"
#include "tasks/hub/name.h"
#include "tasks/progress.h"

namespace milrun::tasks {
namespace {

using Json = nlohmann::json;

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void add_entry(const Json& entry, Listing& listing) {
  if (entry.at("type") != "file") return;
  const auto path = entry.at("path").get<std::string>();
  if (!is_plain_path(path)) fail_environment("the Hub lists a file outside the repository, '{:.100}'", path);
  const bool is_lfs = entry.contains("lfs") && !entry["lfs"].is_null();
  const Json& blob = is_lfs ? entry["lfs"] : entry;
  HubFile file{blob.at("size").get<std::int64_t>(), blob.value("oid", "")};
  if (file.size < 0) fail_environment("the Hub lists '{:.100}' with the size {}", path, file.size);
  if (!is_hex(file.digest, is_lfs ? kSha256Digits : kSha1Digits)) file.digest.clear();
  listing[path] = file;
}

/// From a header such as `<https://...>; rel="next"`, which may have other links too.
std::string next_page(std::string_view links) {
  for (size_t begin = links.find('<'); begin != std::string_view::npos;) {
    const size_t end = std::min(links.find('>', begin), links.size());
    const size_t following = links.find('<', end);
    std::string parameters = lower_case(links.substr(end, following - end)) + ';';
    std::erase_if(parameters, [](char c) { return c == ' ' || c == '"' || c == '\''; });
    std::ranges::replace(parameters, ',', ';');
    if (parameters.find(";rel=next;") != std::string::npos)
      return std::string(links.substr(begin + 1, end - begin - 1));
    begin = following;
  }
  return "";
}

}  // namespace

bool is_commit_hash(std::string_view text) { return is_hex(text, kSha1Digits); }

bool is_sha256(std::string_view text) { return is_hex(text, kSha256Digits); }

bool is_plain_path(std::string_view path) {
  const std::string enclosed = fmt::format("/{}/", path);
  return enclosed.find("//") == std::string::npos && enclosed.find("/./") == std::string::npos &&
         enclosed.find("/../") == std::string::npos && enclosed.find('\0') == std::string::npos;
}

Listing parse_listing(std::string_view json) {
  Listing listing;
  const Json entries = Json::parse(json, nullptr, false);
  if (!entries.is_array()) fail_environment("the list of files is not a JSON array");
  try {
    for (const Json& entry : entries) add_entry(entry, listing);
  } catch (const Json::exception& error) {
    fail_environment("the list of files is malformed: {}", error.what());
  }
  return listing;
}

std::string listing_json(const Listing& listing) {
  Json entries = Json::array();
  for (const auto& [path, file] : listing) {
    Json& entry = entries.emplace_back(Json{{"type", "file"}, {"path", path}});
    (file.digest.size() == kSha256Digits ? entry["lfs"] : entry).update({{"size", file.size}, {"oid", file.digest}});
  }
  return entries.dump();
}

Listing parse_tree_cache(std::string_view json) {
  Listing listing;
  try {
    const Json tree = Json::parse(json);
    if (tree.at("format_version") != 1) fail_environment("the list of files is in an unknown format");
    for (const auto& [path, file] : tree.at("files").items()) {
      Json entry = {{"type", "file"}, {"path", path}, {"size", file.at("size")}, {"oid", file.at("blob_id")}};
      if (file.contains("lfs_sha256")) entry["lfs"] = {{"size", file.at("lfs_size")}, {"oid", file["lfs_sha256"]}};
      add_entry(entry, listing);
    }
  } catch (const Json::exception& error) {
    fail_environment("the list of files is malformed: {}", error.what());
  }
  return listing;
}

HubApi::HubApi(const HubSettings& settings, std::string repository, bool has_fallback)
    : settings_(settings),
      client_(settings),
      repository_(std::move(repository)),
      base_(fmt::format("{}/api/models/{}", settings.endpoint, repository_)),
      has_fallback_(has_fallback) {}

std::string HubApi::get(const std::string& url) {
  constexpr size_t kMaxBytes = 64 << 20;
  Backoff backoff(settings_, [&](const std::string& why) { print_note(fmt::format("hf:{}: {}", repository_, why)); });
  for (bool is_first = true;; is_first = false) {
    std::string body;
    last_ =
        client_.get({.url = url, .timeout_s = settings_.listing_timeout_s}, [&](const auto&, std::string_view bytes) {
          if (body.append(bytes).size() > kMaxBytes)
            fail_environment("the Hub's answer is over {} MB", kMaxBytes >> 20);
        });
    if (last_.failure.empty()) {
      has_fallback_ = false;
      return body;
    }
    // A second try that costs no wait keeps one dropped connection from bringing back an old commit.
    const bool is_free_to_retry = is_first && last_.is_transient && !last_.timed_out && last_.retry_after_s == 0;
    if (!(has_fallback_ ? is_free_to_retry : backoff.wait_to_retry(last_)))
      fail_environment("{}", explain(last_, settings_));
  }
}

std::string HubApi::commit_of(const std::string& revision) {
  const Json answer = Json::parse(get(fmt::format("{}/revision/{}", base_, url_escaped(revision))), nullptr, false);
  const auto sha = answer.find("sha");
  if (sha == answer.end() || !sha->is_string() || !is_commit_hash(sha->get<std::string>()))
    fail_environment("the answer of {} names no commit; a proxy may be in the way", origin_of(base_));
  return *sha;
}

Listing HubApi::listing_of(const std::string& commit, const std::string& revision) {
  try {
    return tree_of(commit);
  } catch (const Error&) {
    if (last_.status != 404) throw;
    if (revision == commit && commit_of(kDefaultRevision) != commit) throw;
  }
  const std::string branch = revision == commit ? kDefaultRevision : revision;
  Listing listing = tree_of(branch);
  // The list is cached under the commit, so it must be that commit's.
  if (commit_of(branch) != commit) fail_environment("'{}' moved while its files were listed; try again", branch);
  return listing;
}

Listing HubApi::tree_of(const std::string& revision) {
  constexpr size_t kMaxPages = 1000;
  Listing listing;
  std::string url = fmt::format("{}/tree/{}?recursive=true", base_, url_escaped(revision));
  for (size_t page = 0; !url.empty(); ++page) {
    if (page == kMaxPages) fail_environment("the list of files has over {} pages", kMaxPages);
    listing.merge(parse_listing(get(url)));
    url = next_page(last_.header("link"));
  }
  return listing;
}

std::string explain(const HttpResponse& response, const HubSettings& settings) {
  const std::string code = response.header("x-error-code");
  const char* token = settings.token.empty() ? "set HF_TOKEN" : "check that your token may read it";
  if (code == "RevisionNotFound") return "there is no such branch, tag or commit";
  if (code == "GatedRepo") return fmt::format("it is gated; accept its terms on its page, and {}", token);
  if (response.retry_after_s > settings.max_wait_s)
    return fmt::format("{}, which is more than the {} s of MILRUN_HUB_MAX_WAIT", response.failure, settings.max_wait_s);
  if (code == "EntryNotFound" || (response.status != 401 && response.status != 403 && response.status != 404))
    return response.failure;
  return fmt::format("{}; check the name, and if the repository is private or gated, {}", response.failure, token);
}

}  // namespace milrun::tasks
