#pragma once

#include <vector>

#include "server/base/catalog.h"
#include "server/base/http.h"
#include "server/kserve/sequences.h"

namespace milrun::server::kserve {

/// Answers POST /v2/models/NAME/infer.
Response infer(const Request& request, const Served& served, const Model& model, Sequences& sequences);

/// The function's outputs, and then a classifier's best label.
std::vector<Feature> outputs_of(const FunctionInfo& function);

}  // namespace milrun::server::kserve
