// The Open Inference Protocol (KServe v2), with Triton's extensions for binary tensors, sequences and classes.
#pragma once

#include <span>
#include <string>

#include "server/base/catalog.h"
#include "server/base/http.h"
#include "server/kserve/sequences.h"

namespace milrun::server::kserve {

/// `path` is what follows /v2. Throws Refusal if it names a model that is not served.
Route find_route(std::span<const std::string> path, const Catalog& catalog, Sequences& sequences);

}  // namespace milrun::server::kserve
