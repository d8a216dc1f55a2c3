#include "tasks/hub/listing.h"

#include <algorithm>

#include "core/ascii.h"
#include "core/error.h"
#include "core/json.h"
#include "tasks/common/progress.h"
#include "tasks/hub/http.h"
#include "tasks/hub/name.h"

namespace milrun::tasks {
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

void add_file(std::string_view path, JsonView size, JsonView digest, size_t digest_digits, Listing& listing) {
  if (!is_plain_path(path)) fail_environment("the Hub lists a file outside the repository, '{:.100}'", path);
  HubFile file{size.integer(), std::string(digest.text_or(""))};
  if (file.size < 0) fail_environment("the Hub lists '{:.100}' with the size {}", path, file.size);
  if (!is_hex(file.digest, digest_digits)) file.digest.clear();
  listing[std::string(path)] = file;
}

/// For the Hub's answers, where a proxy's page may stand in the place of JSON. The root is then null.
JsonDocument parse_answer(std::string_view text) { return is_valid_json(text) ? JsonDocument(text) : JsonDocument(); }

/// The JSON reader blames a model for a wrong value, and here the fault is the Hub's or the cache's.
[[noreturn]] void rethrow_as_malformed(const Error& error) {
  if (error.kind() != Error::Kind::kModel) throw error;
  fail_environment("the list of files is malformed: {}", error.what());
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
  const JsonDocument entries = parse_answer(json);
  if (!entries.root().is_array()) fail_environment("the list of files is not a JSON array");
  try {
    for (const JsonView& entry : entries.root().elements()) {
      if (entry["type"].text() != "file") continue;
      const bool is_lfs = !entry["lfs"].is_null();
      const JsonView blob = is_lfs ? entry["lfs"] : entry;
      add_file(entry["path"].text(), blob["size"], blob["oid"], is_lfs ? kSha256Digits : kSha1Digits, listing);
    }
  } catch (const Error& error) {
    rethrow_as_malformed(error);
  }
  return listing;
}

std::string listing_json(const Listing& listing) {
  JsonWriter json;
  json.begin_array();
  for (const auto& [path, file] : listing) {
    json.begin_object();
    if (file.digest.size() == kSha256Digits) {
      json.key("lfs").begin_object().member("oid", file.digest).member("size", file.size).end_object();
      json.member("path", path);
    } else {
      json.member("oid", file.digest).member("path", path).member("size", file.size);
    }
    json.member("type", "file").end_object();
  }
  return std::move(json.end_array()).text();
}

Listing parse_tree_cache(std::string_view json) {
  Listing listing;
  try {
    const JsonDocument tree(json);
    if (tree["format_version"].integer() != 1) fail_environment("the list of files is in an unknown format");
    if (tree["files"].is_null()) fail("it has no 'files'");
    for (const JsonView& file : tree["files"].members()) {
      if (file["lfs_sha256"].is_null()) {
        add_file(file.key(), file["size"], file["blob_id"], kSha1Digits, listing);
      } else {
        add_file(file.key(), file["lfs_size"], file["lfs_sha256"], kSha256Digits, listing);
      }
    }
  } catch (const Error& error) {
    rethrow_as_malformed(error);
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
  Backoff backoff(settings_,
                  [&](const std::string& why) { print_message("note", fmt::format("hf:{}: {}", repository_, why)); });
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
  const JsonDocument answer = parse_answer(get(fmt::format("{}/revision/{}", base_, url_escaped(revision))));
  const JsonView sha = answer["sha"];
  if (!sha.is_string() || !is_commit_hash(sha.text()))
    fail_environment("the answer of {} names no commit; a proxy may be in the way", origin_of(base_));
  return std::string(sha.text());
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
