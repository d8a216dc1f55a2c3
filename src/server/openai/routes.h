// OpenAI's routes for embeddings and transcriptions.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/base/catalog.h"
#include "server/base/http.h"

namespace milrun::server::openai {

/// `path` is what follows /v1.
Route find_route(std::span<const std::string> path, const Catalog& catalog);

std::string error_body(const Refusal& refusal, std::string_view message);

Response embeddings(Request& request, const Catalog& catalog);
Response transcriptions(Request& request, const Catalog& catalog);

}  // namespace milrun::server::openai
