// The one loop that runs a plan. Its caller drives it:
//
//   executor.start(...);
//   while (executor.next() != nullptr) executor.run();
//
// Branches, loops and the two phases of a call that skips its padding are frames on a stack, not recursion. So the
// caller may pause between any two steps: the profiler times `run`, and `check` keeps two calls side by side.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "runtime/offload.h"
#include "runtime/region_propagation.h"
#include "runtime/step_prefetcher.h"
#include "runtime/workspace.h"

namespace milrun::runtime {

class Profiler;

/// All that one call has besides its inputs and states. What it points to must outlive the call.
struct CallContext {
  /// May be null or empty. It is asked between steps and during long ones, on the calling thread.
  const std::function<bool()>* cancelled = nullptr;
  std::span<const Region> unread;
  Profiler* profiler = nullptr;
  /// The caller looks at each step's operands after it has run, so no step may overwrite one. On a GPU, each
  /// step's operands and results are fetched too.
  bool keeps_operands = false;
  /// The words of the function's last inputs, if its GPU has them already.
  std::span<const backends::AllocationPtr> uploaded_inputs;
};

/// For one caller at a time. It is kept between calls for the sake of its Workspace.
class Executor {
 public:
  /// Without a prologue, it computes every row.
  Executor(const Plan& plan, const Prologue* prologue, int threads);

  Workspace& workspace() { return workspace_; }
  /// Null for a plan without a GPU.
  Offload* offload() { return offload_.get(); }
  /// Ends a call at any point.
  void abandon();

  /// Begins a call, whose inputs and states the workspace has been given. `unread` locates `context.unread`.
  void start(const CallContext& context, std::span<const Unread> unread, bool may_bound_keys);
  /// Goes on to the next step that has to run, and lays it out. It gives null at the end of the call. The operands and
  /// results of the step before stay valid until this is called.
  const Step* next();
  /// Runs that step. It returns false if the step had dropped keys on a bound that does not hold; the call must then be
  /// started again without such bounds.
  bool run();

  /// The region of that step that is run; null for the whole.
  const ops::StepRegion* region() const { return region_; }
  /// If not null, only this box of that result of the function has been computed.
  const ops::Box* computed_box(size_t result) const { return has_regions_ ? regions_->read_box(result) : nullptr; }

 private:
  enum class Phase : std::uint8_t {
    kPrologue,  ///< Runs the steps that run ahead, and lays out the deferred ones.
    kDeferred,  ///< Runs the deferred steps, each on its region.
    kBody,      ///< Runs the function's remaining steps, which in most calls are all of them.
    kBranch,
    kLoopCondition,
    kLoopBody,
  };

  struct Frame {
    Phase phase;
    std::span<const Step> steps;  ///< Those that are left.
    // For a nested block.
    const Step* owner = nullptr;
    const PlannedBlock* block = nullptr;
    std::vector<Workspace::Held> variables;
    int64_t iterations = 0;
  };

  /// Returns whether the step has to run in this phase.
  bool prepare(const Step& step, Phase phase);
  void enter(const Step& step);
  void enter_block(Frame& frame, Phase phase, size_t block);
  /// Goes on from a frame that has no steps left.
  void leave(Frame& frame);
  void finish_control_flow(Frame& frame);
  void find_regions();
  bool is_true(ir::ValueId condition);
  void check_cancelled() const;
  /// Runs an action of this call, and adds the step's place to its errors. The thread pool and the allocator lie
  /// beneath every kernel and take no context, so meanwhile they find the call's stop check and spare buffers through
  /// its thread.
  template <class Action>
  auto on_this_thread(const Action& action);

  const Plan& plan_;
  const Prologue* prologue_;
  /// It outlives all that holds values, since their memory on the device is its own.
  std::unique_ptr<Offload> offload_;
  Workspace workspace_;
  /// Made by the first call that looks for padding.
  std::unique_ptr<RegionPropagation> regions_;
  /// Made by the second call, so that a command that runs once does not pay for it.
  StepPrefetcher prefetcher_;
  int64_t calls_ = 0;

  // The current call.
  CallContext context_;
  std::span<const Unread> unread_;
  bool may_bound_keys_ = true;
  bool has_regions_ = false;
  std::vector<Frame> frames_;

  // The current step.
  const Step* step_ = nullptr;
  const ops::StepRegion* region_ = nullptr;
  bool may_update_in_place_ = false;
  std::span<const ir::ValueId> dying_;
};

}  // namespace milrun::runtime
