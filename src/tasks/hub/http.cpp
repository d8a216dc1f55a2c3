#include "tasks/hub/http.h"

#include <curl/curl.h>
#include <fmt/core.h>
#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <exception>
#include <sstream>

#include "core/ascii.h"
#include "core/error.h"
#include "tasks/hub/interrupt.h"

namespace milrun::tasks {
namespace {

/// What libcurl's callbacks share. No exception may pass through it.
struct Transfer {
  CURL* curl;
  const HttpClient::Sink& sink;
  HttpResponse response;
  size_t ignored_bytes = 0;
  std::exception_ptr thrown;

  template <class Work>
  bool survives(const Work& work) noexcept {
    try {
      if (!thrown) work();
    } catch (...) {
      thrown = std::current_exception();
    }
    return !thrown;
  }
};

size_t take_header(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  const auto work = [&] {
    const std::string line(data, size);
    if (line.starts_with("HTTP/")) transfer->response.headers.clear();
    const size_t colon = line.find(':');
    if (colon == std::string::npos) return;
    std::string& values = transfer->response.headers[lower_case(line.substr(0, colon))];
    values.append(values.empty() ? "" : ", ").append(trimmed(std::string_view(line).substr(colon + 1), " \t\r\n"));
  };
  return transfer->survives(work) ? size : 0;
}

size_t take_body(char* data, size_t /*one*/, size_t size, Transfer* transfer) {
  constexpr size_t kMaxIgnoredBytes = 1 << 20;
  curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &transfer->response.status);
  if (transfer->response.status / 100 != 2) return (transfer->ignored_bytes += size) > kMaxIgnoredBytes ? 0 : size;
  return transfer->survives([&] { transfer->sink(transfer->response, {data, size}); }) ? size : 0;
}

int watch(Transfer* transfer, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return transfer->survives(throw_if_interrupted) ? 0 : 1;
}

CURL* new_handle() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail_environment("libcurl cannot start");
  return curl;
}

/// The seconds until the quotas that are used up start anew, from a header such as `"api";r=0;t=55, "files";r=7;t=9`.
long rate_limit_reset(std::string header) {
  std::erase(header, ' ');
  std::istringstream quotas(header);
  long longest = 0;
  for (std::string quota; std::getline(quotas, quota, ',');) {
    const size_t reset = quota.find(";t=");
    if (reset != std::string::npos && (quota + ';').find(";r=0;") != std::string::npos)
      longest = std::max(longest, std::strtol(quota.c_str() + reset + 3, nullptr, 10));
  }
  return longest;
}

bool is_transient_status(long status) { return status >= 500 || status == 408 || status == 429; }

void describe_status(CURL* curl, HttpResponse& response) {
  const std::string message = response.header("x-error-message");
  response.failure = fmt::format("{} answered HTTP {}{}", origin_of(response.url), response.status,
                                 message.empty() ? "" : " (" + message + ")");
  response.is_transient = is_transient_status(response.status);
  if (!response.is_transient) return;
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after_s = std::max<long>(retry_after, rate_limit_reset(response.header("ratelimit")));
  if (response.retry_after_s > 0)
    response.failure += fmt::format(" and asks for a wait of {} s", response.retry_after_s);
}

void describe_broken_transfer(CURL* curl, CURLcode code, const char* detail, HttpResponse& response) {
  const bool is_about_trust = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  response.failure =
      fmt::format("{}: {}{}", origin_of(response.url), *detail != '\0' ? detail : curl_easy_strerror(code),
                  is_about_trust ? "; SSL_CERT_FILE can name the certificates to trust" : "");
  long proxy_status = 0;
  curl_easy_getinfo(curl, CURLINFO_HTTP_CONNECTCODE, &proxy_status);
  response.is_transient = !is_about_trust && (proxy_status < 400 || is_transient_status(proxy_status));
  response.timed_out = code == CURLE_OPERATION_TIMEDOUT;
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpClient::HttpClient(const HubSettings& settings) : settings_(settings), curl_(new_handle(), curl_easy_cleanup) {}

HttpResponse HttpClient::get_once(const HttpRequest& request, const Sink& sink) {
  CURL* curl = curl_.get();
  Transfer transfer{curl, sink, {.url = request.url}};
  char detail[CURL_ERROR_SIZE] = "";
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "milrun/" MILRUN_VERSION);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, request.timeout_s);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, request.timeout_s);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 18);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, take_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  if (request.first_byte > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  if (const std::string& path = settings_.certificates; !path.empty()) {
    std::error_code error;
    const bool is_file = !std::filesystem::is_directory(path, error) && path.find(':') == std::string::npos;
    curl_easy_setopt(curl, CURLOPT_CAINFO, is_file ? path.c_str() : nullptr);
    curl_easy_setopt(curl, CURLOPT_CAPATH, is_file ? nullptr : path.c_str());
  }
  if (!settings_.token.empty() && origin_of(request.url) == origin_of(settings_.endpoint)) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
  if (transfer.thrown) std::rethrow_exception(transfer.thrown);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &transfer.response.status);
  if (transfer.response.status >= 300 || (code == CURLE_OK && transfer.response.status / 100 != 2)) {
    describe_status(curl, transfer.response);
  } else if (code != CURLE_OK) {
    describe_broken_transfer(curl, code, detail, transfer.response);
  }
  return transfer.response;
}

// Redirects are followed here, since older versions of libcurl keep the token when only the port or scheme changes.
HttpResponse HttpClient::get(const HttpRequest& request, const Sink& sink) {
  constexpr int kMaxRedirects = 10;
  HttpRequest next = request;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    const std::string origin = origin_of(next.url);
    const bool needs_tls = origin_of(settings_.endpoint).starts_with("https://");
    if (!origin.starts_with("https://") && (needs_tls || !origin.starts_with("http://")))
      return {.failure =
                  fmt::format("'{:.100}' is not an {} address", next.url, needs_tls ? "https" : "http or https")};
    HttpResponse response = get_once(next, sink);
    const char* location = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    if (response.status / 100 != 3 || location == nullptr) return response;
    next.url = location;
  }
  return {.failure = fmt::format("{} redirects more than {} times", origin_of(request.url), kMaxRedirects)};
}

std::string origin_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return std::string(text == nullptr ? "" : text);
  };
  return lower_case(fmt::format("{}://{}:{}", part(CURLUPART_SCHEME), part(CURLUPART_HOST), part(CURLUPART_PORT)));
}

std::string url_escaped(std::string_view text, std::string_view kept) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool is_plain = (byte < 0x80 && std::isalnum(byte) != 0) || c == '-' || c == '.' || c == '_' || c == '~';
    escaped += is_plain || kept.find(c) != std::string_view::npos ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

std::string url_unescaped(std::string_view text) {
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> plain(curl_easy_unescape(nullptr, std::string(text).c_str(), 0, &size),
                                                     curl_free);
  return {plain.get(), static_cast<size_t>(size)};
}

bool Backoff::wait_to_retry(const HttpResponse& failed) {
  constexpr std::array<long, 5> kWaitSeconds = {1, 2, 4, 8, 8};
  if (!failed.is_transient || retries_ == std::ssize(kWaitSeconds) || failed.retry_after_s > settings_.max_wait_s)
    return false;
  // The server rounds its figure, so the limit may last for up to a second more.
  const long seconds = std::min(std::max(kWaitSeconds[retries_], failed.retry_after_s + 1), settings_.max_wait_s);
  report_(fmt::format("{}; retry {} of {} in {} s", failed.failure, ++retries_, kWaitSeconds.size(), seconds));
  sleep_unless_interrupted(std::chrono::seconds(seconds));
  return true;
}

}  // namespace milrun::tasks
