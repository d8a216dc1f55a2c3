// Serves models over HTTP.
#pragma once

#include "server/base/settings.h"

namespace milrun::server {

/// Loads the models, and returns after SIGTERM or SIGINT, once the requests that had begun are answered.
void serve(const Settings& settings);

}  // namespace milrun::server
