// MIL in protobuf, as a package holds it.
#pragma once

#include "formats/mil_reading.h"
#include "formats/protobuf.h"
#include "ir/program.h"

namespace milrun::formats {

/// Reads a `Program` of MIL.proto. Flexible shapes and defaults are not in it, but in the model's description.
ir::Program read_mil_proto(const ProtoMessage& message, const OpRules& rules);

}  // namespace milrun::formats
