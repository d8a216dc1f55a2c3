// What the attributes of a function in model.mil say about its inputs.
#pragma once

#include <vector>

#include "formats/mil_values.h"
#include "milrun/info.h"

namespace milrun::formats {

/// FlexibleShapeInformation: default shapes, ranges and enumerated shapes.
void apply_flexible_shapes(const Literal& attribute, std::vector<Feature>& inputs);

/// CoreML_InputDefaultValues
void apply_default_values(const Literal& attribute, std::vector<Feature>& inputs);

}  // namespace milrun::formats
