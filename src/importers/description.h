// A model's description says more of its interface than its program does: the author's order, images, flexible shapes,
// defaults and labels. This merges the two.
#pragma once

#include "formats/description.h"
#include "ir/program.h"

namespace milrun::importers {

/// Completes the program's interfaces. It throws if the description is of another program.
void apply_description(const formats::ModelDescription& description, ir::Program& program);

}  // namespace milrun::importers
