// The one entry point of the passes. pipeline.cpp lists them all, in the order in which they run.
#pragma once

#include <string_view>

#include "ir/program.h"
#include "milrun/model.h"
#include "passes/budget_copies.h"

namespace milrun::passes {

struct PipelineOptions {
  /// The precision in which the function will run.
  Precision precision = Precision::kAuto;
  /// Whether to run the passes that only save time. Fused ops skip roundings, so it must be false for kFp16.
  bool optimize = true;
  /// Whether a decision, such as a comparison or a `floor`, sees its fp16-typed operands rounded. Only the reference
  /// run of `check` turns this off.
  bool round_decisions = true;
  /// A GPU keeps convolutions in MIL's order of axes, and lacks the fused ops that serve a CPU's caches.
  bool is_for_gpu = false;
};

/// Verifies a function whose weights are bound, and rewrites it into the form that the runtime plans. Its parameters
/// and results keep their positions, and its values keep their ids. `source` names its file in errors.
void run_pipeline(ir::Function& function, std::string_view source, const PipelineOptions& options, CopyBudget& budget);

}  // namespace milrun::passes
