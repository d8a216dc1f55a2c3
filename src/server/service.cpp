#include "server/service.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <span>
#include <utility>

#include "core/ascii.h"
#include "core/json.h"
#include "core/memory.h"
#include "core/thread_pool.h"
#include "milrun/error.h"
#include "server/inflate.h"
#include "server/items/routes.h"
#include "server/kserve/routes.h"
#include "server/openai/routes.h"

namespace milrun::server {
namespace {

/// All connections together may hold this many bodies of the largest size.
constexpr size_t kBodiesHeld = 16;
/// Bodies up to this size always get in, so that large uploads cannot starve small requests.
constexpr size_t kSmallBody = 64 << 10;
/// Messages quote names from the request, which may be of any length.
constexpr size_t kMaxMessageBytes = 2000;

int worker_count(const Settings& settings) {
  if (settings.workers > 0) return settings.workers;
  return settings.options.threads > 0 ? settings.options.threads : std::min(available_cpus(), kMaxThreads);
}

std::string one_member_json(std::string_view key, const auto& value) {
  return std::move(JsonWriter().begin_object().member(key, value).end_object()).text();
}

Route health_route(const std::string& probe) {
  return {.name = "health", .answer = [probe](const Request&) { return Response{one_member_json(probe, true)}; }};
}

}  // namespace

Service::Service(const Settings& settings)
    : settings_(settings),
      catalog_(settings),
      gpu_(backends::open_gpu(settings.options.device)),
      sequences_(settings.max_sequences, settings.sequence_timeout),
      queue_(worker_count(settings), settings.max_queue) {}

void Service::admit(const Request& request, bool is_accepted, Route& route) {
  const std::vector<std::string> path = split_path(request.path);
  const bool is_probe =
      path.size() == 3 && path[0] == "v2" && path[1] == "health" && (path[2] == "live" || path[2] == "ready");
  if (!is_probe) check_key(request);
  route = is_probe ? health_route(path[2]) : find_route(path);
  if (!route.answer) refuse(kNotFound, "there is no route {}", request.path);
  const bool is_alias =
      (request.method == "HEAD" && route.method == "GET") || (request.method == "PUT" && route.takes_put);
  if (request.method != route.method && !is_alias) {
    Refusal refusal(kMethodNotAllowed, fmt::format("{} takes {}, not {}", request.path, route.method, request.method));
    refusal.allowed = route.method;
    throw Refusal(refusal);
  }
  const bool outlasts_draining = route.name == "metrics" || (is_probe && path[2] == "live");
  if (!is_accepted && !outlasts_draining) refuse(kUnavailable, "the server is shutting down");
  // The models on a lost GPU fail every request, so the probes must ask for a restart.
  if (is_probe && gpu_ && !gpu_->is_usable())
    refuse(kUnavailable, "the device {} was lost; restart the server", gpu_->device().info().id);
}

Route Service::find_route(const std::vector<std::string>& path) {
  if (path.empty()) return {};
  const std::span<const std::string> rest = std::span(path).subspan(1);
  if (path[0] == "v2") return kserve::find_route(rest, catalog_, sequences_);
  if (path[0] == "v1") return rest.size() == 3 ? items::find_route(rest, catalog_) : openai::find_route(rest, catalog_);
  if (path[0] == "metrics" && rest.empty()) {
    return {.name = "metrics", .answer = [this](const Request&) { return metrics(); }};
  }
  return {};
}

void Service::check_key(const Request& request) const {
  constexpr std::string_view kScheme = "bearer ";
  const std::string& key = settings_.api_key;
  if (key.empty()) return;
  const std::string_view header = request.header("authorization");
  if (lower_case(header.substr(0, kScheme.size())) != kScheme) {
    refuse(kUnauthorized, "the server needs its API key, as the header 'Authorization: Bearer KEY'");
  }
  const std::string_view given = trimmed(header.substr(kScheme.size()));
  if (given.size() != key.size() || CRYPTO_memcmp(given.data(), key.data(), key.size()) != 0) {
    throw Refusal(kUnauthorized, "the API key is wrong", "invalid_api_key");
  }
}

void Service::enqueue(std::shared_ptr<Request> request, const Route& route, std::function<void(Response)> reply) {
  const Request* const key = request.get();
  const auto work = [this, request = std::move(request), answer = route.answer] {
    Response response;
    try {
      inflate_body(*request, settings_.max_body);
      response = answer(*request);
    } catch (...) {
      response = error_response(*request, std::current_exception());
    }
    std::string().swap(request->body);
    return response;
  };
  if (!queue_.push({key, work, std::move(reply)})) {
    throw Refusal(kTooManyRequests, fmt::format("the queue of {} requests is full", settings_.max_queue),
                  "rate_limit_exceeded");
  }
}

bool Service::cancel(Request& request) {
  request.is_cancelled = true;
  return queue_.withdraw(request);
}

void Service::check_room(size_t body_size) const {
  if (body_size > kSmallBody && held_bytes_ / kBodiesHeld > settings_.max_body) {
    refuse(kUnavailable, "the server holds too many large bodies");
  }
}

Refusal Service::refusal_for(const std::exception_ptr& error) const {
  try {
    std::rethrow_exception(error);
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const Error& failure) {
    if (failure.kind() == Error::Kind::kCancelled) {
      return {kRequestTimeout,
              fmt::format("the request took more than the limit of {:g} s", settings_.timeout.count())};
    }
    if (std::string_view(failure.what()).find("out of memory") != std::string_view::npos &&
        failure.kind() == Error::Kind::kEnvironment) {
      return {kUnavailable, catalog_.without_paths(failure.what())};
    }
    // The model has passed its checks on loading, so a step that fails now fails on this request's data.
    return {failure.kind() == Error::Kind::kEnvironment ? kInternalError : kBadRequest,
            catalog_.without_paths(failure.what())};
  } catch (const std::bad_alloc&) {
    return {kUnavailable, "the server is " + out_of_memory_message()};
  } catch (const std::exception& failure) {
    return {kInternalError, catalog_.without_paths(failure.what())};
  }
}

Response Service::error_response(const Request& request, const std::exception_ptr& error) const {
  const Refusal refusal = refusal_for(error);
  const std::string_view message = std::string_view(refusal.what()).substr(0, kMaxMessageBytes);
  Response response{.body = request.path.starts_with("/v1/") ? openai::error_body(refusal, message)
                                                             : one_member_json("error", message),
                    .status = refusal.status};
  if (refusal.status == kUnauthorized) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  if (refusal.status == kMethodNotAllowed) response.headers.emplace_back("Allow", refusal.allowed);
  if (refusal.status == kTooManyRequests || refusal.status == kUnavailable) {
    response.headers.emplace_back("Retry-After", "1");
  }
  return response;
}

Response Service::timeout_response(const Request& request) const {
  return error_response(request, std::make_exception_ptr(Error(Error::Kind::kCancelled, "")));
}

void Service::record(const Route& route, const Request& request, const Response& response) {
  metrics_.record(route.name, route.model.empty() ? request.model : route.model, response.status,
                  Clock::now() - request.start);
  if (response.status == kInternalError) settings_.report("error", fmt::format("{}: {}", request.path, response.body));
}

Response Service::metrics() const {
  const WorkQueue::Load load = queue_.load();
  return {metrics_.text({.waiting = load.waiting,
                         .running = load.running,
                         .sequences = sequences_.size(),
                         .connections = connections_}),
          "text/plain; version=0.0.4; charset=utf-8"};
}

}  // namespace milrun::server
