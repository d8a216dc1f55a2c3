#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "ir/program.h"

namespace milrun::passes {

/// The bytes that a model may still spend on lasting copies of its constants. Its functions share one.
struct CopyBudget {
  std::atomic<std::int64_t> bytes = std::int64_t{64} << 20;
};

/// Decides which constants get a widened or packed copy. The others are decoded on each call. Unless a step
/// `may_round` its activations, it has no use for an interleaved copy.
void budget_copies(ir::Function& function, std::string_view source, CopyBudget& budget, bool may_round);

}  // namespace milrun::passes
