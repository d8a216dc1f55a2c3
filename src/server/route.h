#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "server/http.h"

namespace milrun::server {

/// What to do with a request, as far as its path tells.
struct Route {
  std::string_view name = "other";  ///< For the metrics.
  std::string_view model;           ///< For the metrics, if the path names one.
  std::string_view method = "GET";
  std::function<Response(Request&)> answer;  ///< It may throw Refusal or Error. Empty if there is no such route.
  bool needs_worker = false;                 ///< False if it is quick enough for the loop's thread.
};

/// One whose answer is known already.
inline Route metadata_route(std::string body, std::string_view model = {}, std::string_view method = "GET") {
  return {"metadata", model, method, [body = std::move(body)](const Request&) { return Response{body}; }};
}

}  // namespace milrun::server
