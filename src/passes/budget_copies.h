#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>

#include "ir/program.h"
#include "milrun/model.h"

namespace milrun::passes {

/// The bytes that a model may still spend on widened or prepacked copies of its constants. Its functions share one.
struct CopyBudget {
  std::atomic<std::int64_t> bytes = std::int64_t{96} << 20;
};

/// Decides which constants get a widened or prepacked copy. The others are decoded on each call. Which copies a
/// kernel wants, and their size, depend on whether the precision lets it quantize.
void budget_copies(ir::Function& function, std::string_view source, CopyBudget& budget, Precision precision);

}  // namespace milrun::passes
