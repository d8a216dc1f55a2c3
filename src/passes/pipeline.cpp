#include "passes/pipeline.h"

#include "passes/graph.h"

namespace milrun::passes {

#define MILRUN_PASS(pass, when) void pass(Graph& graph);
#include "passes/passes.inc"
#undef MILRUN_PASS

namespace {

enum class When : std::uint8_t { kAlways, kOptimize };

struct Pass {
  void (*run)(Graph&);
  When when;
};

constexpr Pass kPasses[] = {
#define MILRUN_PASS(pass, when) {&(pass), When::when},
#include "passes/passes.inc"
#undef MILRUN_PASS
};

void run_all(ir::Function& function, std::string_view source, When when) {
  Graph::edit_blocks(function, source, [&](Graph& graph) {
    for (const Pass& pass : kPasses) {
      if (pass.when == when) pass.run(graph);
    }
  });
}

}  // namespace

void run_passes(ir::Function& function, std::string_view source, bool optimize) {
  run_all(function, source, When::kAlways);
  if (optimize) run_all(function, source, When::kOptimize);
}

}  // namespace milrun::passes
