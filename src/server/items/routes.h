// POST /v1/models/NAME/classify, /detect and /embed, which take one photo or text and give the command's row for it.
#pragma once

#include <span>
#include <string>

#include "server/base/catalog.h"
#include "server/base/http.h"

namespace milrun::server::items {

/// `path` is what follows /v1.
Route find_route(std::span<const std::string> path, const Catalog& catalog);

}  // namespace milrun::server::items
