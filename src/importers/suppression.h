// The non-maximum suppression stage of a detector. It is not MIL, so it becomes an op that only milrun has.
#pragma once

#include "formats/description.h"
#include "ir/program.h"

namespace milrun::importers {

/// A `NonMaximumSuppression` model, as a program of one op.
ir::Program read_suppression(const formats::ProtoMessage& message, const formats::FunctionDescription& described);

}  // namespace milrun::importers
