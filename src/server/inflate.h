#pragma once

#include "server/base/http.h"

namespace milrun::server {

/// Undoes the request's Content-Encoding, gzip or deflate. Throws Refusal as soon as the result passes `limit` bytes.
void inflate_body(Request& request, size_t limit);

}  // namespace milrun::server
