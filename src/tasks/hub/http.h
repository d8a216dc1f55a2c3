// GET requests to the Hub through libcurl, and the pace of their retries.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "tasks/hub/settings.h"

namespace milrun::tasks {

struct HttpRequest {
  std::string url;
  std::int64_t first_byte = 0;
  long timeout_s = 0;  ///< For connecting, and for a silence.
};

struct HttpResponse {
  std::string url;  ///< After the redirects.
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name. Repeated ones are joined.
  std::string failure;                         ///< Empty if the whole body came, with a status of 2xx.
  bool is_transient = false;                   ///< Whether the failure is worth another try.
  bool timed_out = false;
  long retry_after_s = 0;  ///< How long the server asks to be left alone.

  std::string header(const std::string& name) const;
};

/// Keeps its connections open between requests. The token goes only to the endpoint's own scheme, host and port.
class HttpClient {
 public:
  /// Takes each piece of a body whose status is 2xx. What it throws comes out of `get`.
  using Sink = std::function<void(const HttpResponse&, std::string_view)>;

  explicit HttpClient(const HubSettings& settings);

  HttpResponse get(const HttpRequest& request, const Sink& sink);

 private:
  HttpResponse get_once(const HttpRequest& request, const Sink& sink);

  const HubSettings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Such as "https://huggingface.co:443", or "" for what is no URL.
std::string origin_of(const std::string& url);

/// Percent-encodes all but letters, digits, "-._~" and the characters of `kept`.
std::string url_escaped(std::string_view text, std::string_view kept = "");
std::string url_unescaped(std::string_view text);

/// Paces the retries of one request as huggingface_hub does: after 1, 2, 4, 8 and 8 s, or later if the server asks.
class Backoff {
 public:
  /// Takes a sentence that says why, and for how long, the caller is about to wait.
  using Report = std::function<void(const std::string&)>;

  Backoff(const HubSettings& settings, Report report) : settings_(settings), report_(std::move(report)) {}

  /// False, at once, if the failure is permanent, the retries are used up, or the server asks for too long a wait.
  bool wait_to_retry(const HttpResponse& failed);
  void reset() { retries_ = 0; }

 private:
  const HubSettings& settings_;
  Report report_;
  int retries_ = 0;
};

}  // namespace milrun::tasks
