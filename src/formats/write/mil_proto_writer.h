#pragma once

#include "formats/write/proto_builder.h"
#include "ir/program.h"

namespace milrun::formats {

/// A `Program` of MIL.proto, with each value in the field where coremltools puts it.
ProtoBuilder write_mil_proto(const ir::Program& program);

}  // namespace milrun::formats
