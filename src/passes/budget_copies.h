#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "ir/program.h"

namespace milrun::passes {

/// The bytes that a model may still spend on widened or prepacked copies of its constants. Its functions share one.
struct CopyBudget {
  std::atomic<std::int64_t> bytes = std::int64_t{64} << 20;
};

/// Decides which constants get a widened or prepacked copy. The others are decoded on each call. The int4 GEMV
/// quantizes its activations, so its copy is made only if `may_quantize` says that the precision allows that.
void budget_copies(ir::Function& function, std::string_view source, CopyBudget& budget, bool may_quantize);

}  // namespace milrun::passes
