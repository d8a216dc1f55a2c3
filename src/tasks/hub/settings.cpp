#include "tasks/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <initializer_list>

#include "core/error.h"

namespace milrun::tasks {
namespace {

namespace fs = std::filesystem;

/// The first that is set and not empty.
std::string variable(std::initializer_list<const char*> names, const std::string& otherwise = "") {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return otherwise;
}

bool is_on(const char* name) {
  const std::string value = variable({name});
  return std::ranges::any_of(std::initializer_list<const char*>{"1", "on", "yes", "true"},
                             [&](const char* yes) { return strcasecmp(value.c_str(), yes) == 0; });
}

constexpr long kOneDay = 86'400;

long timeout(const char* name) {
  constexpr long kDefault = 10;
  const long seconds = std::strtol(variable({name}).c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, kOneDay) : kDefault;
}

long max_wait() {
  // The Hub counts requests in windows of five minutes.
  const std::string text = variable({"MILRUN_HUB_MAX_WAIT"}, "360");
  if (text.find_first_not_of("0123456789") != std::string::npos)
    fail_input("MILRUN_HUB_MAX_WAIT is '{}'; expected a whole number of seconds", text);
  return std::min(std::strtol(text.c_str(), nullptr, 10), kOneDay);
}

std::string home_folder() {
  if (std::string home = variable({"HOME"}); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  char strings[4096];
  getpwuid_r(getuid(), &entry, strings, sizeof strings, &found);
  if (found == nullptr) fail_environment("cannot find the Hugging Face cache: neither HOME nor HF_HOME is set");
  return found->pw_dir;
}

/// Replaces a leading "~", and each $NAME or ${NAME} that is set.
std::string expanded(std::string path) {
  constexpr const char* kNameLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, home_folder());
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    const size_t begin = at + 1 + braces;
    const size_t end = std::min(path.find_first_not_of(kNameLetters, begin), path.size());
    const char* value = std::getenv(path.substr(begin, end - begin).c_str());
    const bool is_known = value != nullptr && (braces == 0 || path[end] == '}');
    if (is_known) path.replace(at, end + braces - at, value);
    at += is_known ? std::string_view(value).size() : 1;
  }
  return path;
}

std::string read_token(const std::string& home) {
  std::string token = variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (token.empty()) std::ifstream(expanded(variable({"HF_TOKEN_PATH"}, home + "/token"))) >> token;
  // Editors add line ends and byte order marks.
  std::erase_if(token, [](unsigned char c) { return c <= ' ' || c > '~'; });
  return token;
}

/// A bundled libcurl knows only the place that its builder's system used.
std::string find_certificates() {
  if (std::string named = variable({"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"});
      !named.empty()) {
    return named;
  }
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem",
                           "/etc/ssl/cert.pem", "/etc/ssl/certs"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const std::string home = variable({"HF_HOME"}, variable({"XDG_CACHE_HOME"}, "~/.cache") + "/huggingface");
  HubSettings settings{
      .cache = fs::absolute(expanded(variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home + "/hub"))),
      .endpoint = variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .token = is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") ? "" : read_token(home),
      .shows_progress = !is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
      .listing_timeout_s = timeout("HF_HUB_ETAG_TIMEOUT"),
      .download_timeout_s = timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
      .max_wait_s = max_wait(),
      .certificates = find_certificates()};
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  const char* offline = variable({"HF_HUB_OFFLINE"}).empty() ? "TRANSFORMERS_OFFLINE" : "HF_HUB_OFFLINE";
  if (is_on(offline)) settings.offline_by = offline;
  return settings;
}

}  // namespace milrun::tasks
