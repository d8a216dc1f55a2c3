// Writes MIL as protobuf, for a package.
#pragma once

#include "formats/protobuf.h"
#include "ir/program.h"

namespace milrun::exporters::coreml {

/// A `Program` of MIL.proto, with each value in the field where coremltools puts it.
formats::ProtoBuilder write_mil_proto(const ir::Program& program);

}  // namespace milrun::exporters::coreml
