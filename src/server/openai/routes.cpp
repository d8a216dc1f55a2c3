#include "server/openai/routes.h"

#include <ctime>

#include "server/json.h"

namespace milrun::server::openai {
namespace {

const std::time_t kStartTime = std::time(nullptr);

std::string describe(const Served& served) {
  return fmt::format(R"({{"id":"{}","object":"model","created":{},"owned_by":"milrun"}})", served.name, kStartTime);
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
  if (path.size() == 2) return metadata_route(describe(catalog.at(path[1])));
  std::string list;
  for (const Served& served : catalog.all()) append_item(list, describe(served));
  return metadata_route(fmt::format(R"({{"object":"list","data":[{}]}})", list));
}

std::string error_body(const Refusal& refusal, std::string_view message) {
  const std::string_view type = refusal.status >= kInternalError     ? "server_error"
                                : refusal.status == kTooManyRequests ? "rate_limit_error"
                                                                     : "invalid_request_error";
  return fmt::format(R"({{"error":{{"message":{},"type":"{}","param":null,"code":{}}}}})", message, type,
                     refusal.code.empty() ? "null" : json_string(refusal.code));
}

}  // namespace milrun::server::openai
