#pragma once

#include <string_view>

#include "ir/program.h"

namespace milrun::passes {

/// Whether it is declared fp16, and kernels scale it in fp32 as they read it. It may be null.
bool is_dequantized(const Constant* constant);

/// For fp16 mode. Kernels scale quantized weights in fp32 as they read them, and the program declares the scaled
/// weights as fp16. This makes them the result of a step, which the runtime rounds like any other.
void round_dequantized(ir::Function& function, std::string_view source);

}  // namespace milrun::passes
