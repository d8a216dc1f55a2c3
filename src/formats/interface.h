// The inputs, outputs and states of a function, and the order of a program's functions.
#pragma once

#include <string_view>

#include "ir/program.h"

namespace milrun::formats {

/// Sets the opset's name and the features from the body's parameters and results, with their declared types.
void derive_interface(ir::Function& function);

inline int64_t channels_of(ColorLayout color) {
  return color == ColorLayout::kRgb || color == ColorLayout::kBgr ? 3 : 1;
}

/// Null if there is no such feature.
Feature* find_feature(std::vector<Feature>& features, std::string_view name);

/// Makes each input's default and allowed shapes agree with its declared type, or throws if they cannot.
/// A dimension that nothing limits takes any size, and 1 by default.
void resolve_input_shapes(ir::Function& function);

/// Moves that function to the front. It returns false if there is none.
bool make_default(ir::Program& program, std::string_view name);

}  // namespace milrun::formats
