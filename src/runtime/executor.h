#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/buffer_pool.h"
#include "runtime/footprints.h"
#include "runtime/plan.h"

namespace milrun::runtime {

class Demand;
class Observer;
struct Cut;
struct Outline;
struct Part;
struct Reading;

/// Runs a plan, for one caller at a time. It keeps its buffers and the shapes of its last call, so that a call with the
/// same shapes works none of them out again.
class Executor {
 public:
  Executor(const Plan& plan, int threads);

  BufferPool& pool() { return pool_; }

  /// Gives a parameter elements that the caller keeps alive.
  void borrow_input(ir::ValueId id, const Shape& shape, const void* words);
  /// Gives a parameter a buffer, for the caller to fill.
  Word* allocate_input(ir::ValueId id, const Shape& shape);
  void set_state(ir::ValueId id, StateBuffer& state) { table_[id].state = &state; }

  /// With the plan's outline, it skips what neither the masks nor the caller let through. That may throw UnprovenMask.
  void run(const std::function<bool()>& cancelled, const Outline* outline, const Reading& reading);
  /// Dense, and valid until `finish`.
  const TensorRef& result(size_t position) const { return table_[plan_.body.block->results[position]]; }
  /// If not null, only this part of that result has been computed.
  const Part* read_part(size_t position) const;

  /// Ends a call, whether it ran, failed or never started.
  void finish(bool succeeded);

 private:
  /// A result as a view of its op's first operand.
  struct View {
    Shape strides;
    int64_t offset = 0;  ///< In elements.
    bool is_copied = false;
  };

  /// What holds for a step as long as its operands keep their shapes.
  struct Layout {
    bool depends_on_elements = false;
    bool is_empty = false;
    std::vector<View> views;  ///< One per result, or none if the op has to run.
  };

  /// A value on its way out of one block and into another.
  struct Held {
    ops::Operand operand;
    BufferPool::Id buffer;
  };

  /// What calls with padding need, made by the first.
  struct Padding;
  struct DeletePadding {
    void operator()(Padding* padding) const;
  };

  void find_footprints();
  void run_steps(std::span<const Step> steps, bool is_nested);
  void check_cancelled() const;
  ops::Call call_of(const Step& step) const { return {step.binding, table_.data(), {threads_, step.arithmetic}}; }
  void lay_out(const Step& step, const ops::Call& call);
  /// With a demand, views are copied only where they are read.
  void evaluate(const Step& step, const ops::Call& call, const Demand* demand);
  /// Returns false, with nothing done, if the first operand is needed as it is.
  bool update_in_place(const Step& step, const ops::Call& call);
  void place_views(const Step& step, const kernels::Context& context, const Demand* demand);

  // In padding/staged_run.cpp.
  void run_staged(const Outline& outline, const Reading& reading);
  /// Runs the early steps, and lays out the late ones. Returns how many steps it got through.
  size_t look_ahead(const Outline& outline);
  void evaluate_cut(const Step& step, const Cut& cut);

  void run_cond(const Step& step);
  void run_loop(const Step& step);
  bool is_true(const Step& step, ir::ValueId id) const;

  void set_shape(ir::ValueId id, const Shape& shape);
  void allocate(ir::ValueId id);
  void release(std::span<const ir::ValueId> ids);
  std::vector<Held> hold(std::span<const ir::ValueId> ids);
  void assign(const Step& step, std::span<const ir::ValueId> ids, const std::vector<Held>& values);
  void drop(const std::vector<Held>& values);
  [[noreturn]] void rethrow_in(const Step& step, const Error& error) const;

  const Plan& plan_;
  int threads_;
  std::vector<ops::Operand> table_;
  std::vector<BufferPool::Id> buffer_of_;
  std::vector<Layout> layouts_;
  /// Of the outermost steps, once the executor has been used again.
  Footprints footprints_;
  int64_t calls_ = 0;
  BufferPool pool_;
  /// Set from the first value of a call whose shape differs from the call before.
  bool shapes_changed_ = true;
  const std::function<bool()>* cancelled_ = nullptr;
  Observer* observer_ = nullptr;
  std::unique_ptr<Padding, DeletePadding> padding_;
  bool is_cut_ = false;
};

}  // namespace milrun::runtime
