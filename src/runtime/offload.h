// Runs the steps of a plan that has a GPU.
//
// The executor's loop is the same as without one, but a step on the device is only enqueued. The CPU waits for the
// device when it needs an element from there, which in most models is once, at the end of the call. So shape
// arithmetic, branches and loops need no partition of the program, and any step can fall back to the CPU for some
// shapes alone.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/gpu/stream.h"
#include "backends/undo_log.h"
#include "runtime/workspace.h"

namespace milrun::runtime {

class Offload {
 public:
  /// An error that arises when the device runs what was enqueued, and so is not the current step's.
  struct RunError : Error {
    RunError(const Error& error, const Step* step) : Error(error), step(step) {}

    const Step* step;  ///< Null unless one step is at fault.
  };

  /// Where a step ran.
  struct Placed {
    std::string_view cpu_reason;  ///< Empty if it was on the device.
    std::string_view method;
    bool is_view = false;
  };

  Offload(const Plan& plan, Workspace& workspace);

  /// Begins a call. It throws if the device cannot be used.
  void start(bool is_timed);
  /// Moves a state to the device, or off it if kernels cannot use it.
  void take_state(StateBuffer& state) const;
  /// Gives the CPU the elements of these values.
  void fetch(std::span<const ir::ValueId> ids);
  /// For a step that has been laid out, and whose host operands have been fetched.
  void run(const Step& step, bool may_update_in_place);
  /// Waits for the device, and fetches the function's results.
  void finish();

  /// These two end a call for the states on the device.
  void commit() { undo_log_.commit(); }
  void roll_back() { undo_log_.roll_back(); }

  // For the profiler.
  const Placed& last() const { return last_; }
  double take_waited_seconds() { return std::exchange(waited_seconds_, 0); }
  std::vector<backends::Stream::Timing> take_timings() { return stream_.take_timings(); }

 private:
  struct Lowered {
    /// All that it was made from, but for the step's constants. It is empty if the next call must lower the step anew.
    std::vector<int64_t> key;
    backends::LoweredStep step;
    std::string declined;  ///< The reason, if the rule declined.
  };

  const ops::Operand& value(ir::ValueId id) const { return workspace_.values()[id]; }
  int64_t misalignment(ir::ValueId id) const;
  const backends::Place& send(ir::ValueId id);
  void download(std::span<const ir::ValueId> ids);
  void run_on_cpu(const Step& step, bool may_update_in_place, std::string_view reason);
  void make_views(const Step& step);
  bool can_take_over_operand(const Step& step) const;
  const Lowered& lowered(const Step& step, bool updates_in_place);
  void enqueue(const Step& step, const backends::LoweredStep& lowered, bool updates_in_place);

  const Plan& plan_;
  Workspace& workspace_;
  backends::Stream stream_;
  backends::UndoLog undo_log_;
  std::vector<Lowered> lowered_;    ///< By Step::index.
  std::vector<const Step*> steps_;  ///< The same, for those that have been lowered.
  Placed last_;
  double waited_seconds_ = 0;
  // Kept for their storage.
  std::vector<int64_t> key_;
  std::vector<backends::Place> places_;
};

}  // namespace milrun::runtime
