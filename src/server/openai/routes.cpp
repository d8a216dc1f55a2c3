#include "server/openai/routes.h"

#include <ctime>

#include "core/json.h"

namespace milrun::server::openai {
namespace {

const std::time_t kStartTime = std::time(nullptr);

void describe(const Served& served, JsonWriter& json) {
  json.begin_object().member("id", served.name).member("object", "model");
  json.member("created", kStartTime).member("owned_by", "milrun").end_object();
}

}  // namespace

Route find_route(std::span<const std::string> path, const Catalog& catalog) {
  const auto work = [&](std::string_view name, Response (*answer)(Request&, const Catalog&)) {
    return Route{name, {}, "POST", [&catalog, answer](Request& request) { return answer(request, catalog); }, true};
  };
  if (path.size() == 1 && path[0] == "embeddings") return work("embeddings", embeddings);
  if (path.size() == 2 && path[0] == "audio" && path[1] == "transcriptions")
    return work("transcriptions", transcriptions);
  if (path.empty() || path[0] != "models" || path.size() > 2) return {};
  JsonWriter json;
  if (path.size() == 2) {
    describe(catalog.at(path[1]), json);
  } else {
    json.begin_object().member("object", "list");
    json.key("data").array(catalog.all(), [&](const Served& served) { describe(served, json); }).end_object();
  }
  return metadata_route(std::move(json).text());
}

std::string error_body(const Refusal& refusal, std::string_view message) {
  const std::string_view type = refusal.status >= kInternalError     ? "server_error"
                                : refusal.status == kTooManyRequests ? "rate_limit_error"
                                                                     : "invalid_request_error";
  JsonWriter json;
  json.begin_object().key("error").begin_object().member("message", message).member("type", type);
  json.member("param", nullptr).member_or_null("code", !refusal.code.empty(), refusal.code);
  return std::move(json.end_object().end_object()).text();
}

}  // namespace milrun::server::openai
