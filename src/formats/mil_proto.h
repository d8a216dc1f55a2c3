#pragma once

#include "formats/proto_message.h"
#include "ir/program.h"

namespace milrun::formats {

/// Reads a `Program` of MIL.proto. Flexible shapes and defaults are not in it, but in the model's description.
ir::Program read_mil_proto(const ProtoMessage& message);

}  // namespace milrun::formats
