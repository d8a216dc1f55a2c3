#pragma once

#include <string>
#include <string_view>

#include "formats/mil_reading.h"
#include "ir/program.h"

namespace milrun::formats {

/// Parses the text of model.mil, in either dialect. `source` names it in messages. The default function is `main`, or
/// else the first, and its blobs are not yet bound.
ir::Program parse_mil(std::string_view text, std::string source, const OpRules& rules);

}  // namespace milrun::formats
