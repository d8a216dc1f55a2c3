// The passes that work on a whole function, and not on one block at a time. Each is described where it is defined.
#pragma once

#include <string_view>

#include "ir/program.h"

namespace milrun::passes {

// repair_types.cpp
void repair_types(ir::Function& function);

// fold_constants.cpp
void fold_constexpr(ir::Function& function, std::string_view source);

// converter_fixes.cpp
void hoist_casts(ir::Function& function);

// round_decisions.cpp
void restore_divisions(ir::Function& function);
void round_decisions(ir::Function& function);

// precision_modes.cpp
void keep_input_matmuls_fp32(ir::Function& function);
void round_dequantized(ir::Function& function, std::string_view source, bool is_for_gpu);

}  // namespace milrun::passes
