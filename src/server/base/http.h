// Requests and responses, as the routes see them.
#pragma once

#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace milrun::server {

using Clock = std::chrono::steady_clock;

/// Tokenizing cannot be cancelled, so the length of a text is bounded. This is far more than any model reads.
constexpr size_t kMaxTextBytes = 1 << 20;
/// A small file can claim a huge image.
constexpr std::int64_t kMaxImagePixels = std::int64_t{1} << 26;

enum Status : std::uint16_t {
  kOk = 200,
  kBadRequest = 400,
  kUnauthorized = 401,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kRequestTimeout = 408,
  kConflict = 409,
  kContentTooLarge = 413,
  kUnsupportedMediaType = 415,
  kTooManyRequests = 429,
  kHeadersTooLarge = 431,
  kInternalError = 500,
  kUnavailable = 503,
};

struct Request {
  std::string method;
  std::string path;                                         ///< Without its query, and still percent-encoded.
  std::string query;                                        ///< What follows the "?", also encoded.
  std::map<std::string, std::string, std::less<>> headers;  ///< By lower-case name. Repeated ones are joined.
  std::string body;
  Clock::time_point start = Clock::now();
  std::string_view model;  ///< For the metrics, if the body names one.
  /// Set when its time is up or its client has gone. Work on it should then stop.
  std::atomic<bool> is_cancelled = false;

  /// Sets the path and the query.
  void set_target(std::string_view target);
  /// Empty if there is none.
  std::string_view header(std::string_view name) const;

  std::function<bool()> cancellation() const {
    return [this] { return is_cancelled.load(std::memory_order_relaxed); };
  }
};

struct Response {
  std::string body;
  std::string_view content_type = "application/json";
  Status status = kOk;
  std::vector<std::pair<std::string_view, std::string>> headers;
};

/// Why a request gets no answer but an error. Each protocol has its own way to spell it.
struct Refusal : std::runtime_error {
  Refusal(Status status, const std::string& message, std::string_view code = {})
      : std::runtime_error(message), status(status), code(code) {}

  Status status;
  std::string_view code;     ///< One of OpenAI's, if one applies.
  std::string_view allowed;  ///< For kMethodNotAllowed, the method that is.
};

template <class... Args>
[[noreturn]] void refuse(Status status, fmt::format_string<Args...> format, Args&&... args) {
  throw Refusal(status, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// What to do with a request, as far as its path tells.
struct Route {
  std::string_view name = "other";  ///< For the metrics.
  std::string_view model;           ///< For the metrics, if the path names one.
  std::string_view method = "GET";
  std::function<Response(Request&)> answer;  ///< It may throw Refusal or Error. Empty if there is no such route.
  bool needs_worker = false;                 ///< False if it is quick enough for the loop's thread.
  bool takes_put = false;                    ///< Beside its method. `curl -T` sends a file so.
};

/// A route whose answer is known already.
inline Route metadata_route(std::string body, std::string_view model = {}, std::string_view method = "GET") {
  return {"metadata", model, method, [body = std::move(body)](const Request&) { return Response{body}; }};
}

/// The parts between slashes, percent-decoded.
std::vector<std::string> split_path(std::string_view path);

/// A name or a value of a query or a form, in which "+" is a space.
std::string url_decoded(std::string_view text);

/// The status line and the headers, with the empty line that ends them.
std::string format_head(const Response& response, bool keep_alive);

}  // namespace milrun::server
