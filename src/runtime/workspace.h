// The values of one call, and how a single step makes more of them. runtime/executor.h decides which step is next.
#pragma once

#include <span>
#include <vector>

#include "backends/gpu/lowered_step.h"
#include "runtime/buffer_pool.h"
#include "runtime/plan.h"

namespace milrun::runtime {

/// It keeps its buffers and the layouts of its last call, so that a call with the same shapes works none out again.
class Workspace {
 public:
  /// A value's elements on the plan's GPU. They have the value's strides.
  struct DeviceCopy : backends::Place {
    /// The value's `data` then points at nothing.
    bool is_only_copy = false;
  };

  /// A value on its way out of one block and into another. It keeps its buffer alive until it is dropped.
  struct Held {
    ops::Operand operand;
    BufferPool::Id buffer;
    DeviceCopy device_copy;
  };

  Workspace(const Plan& plan, int threads);

  BufferPool& pool() { return pool_; }
  /// By id.
  const ops::Operand* values() const { return table_.data(); }
  std::span<const Layout> layouts() const { return layouts_; }

  /// For a plan that has a GPU. It has no allocation if the value is not there.
  DeviceCopy& device_copy(ir::ValueId id) { return device_copies_[id]; }
  void give_device_result(ir::ValueId id, const backends::Place& place) {
    device_copies_[id] = {place, true};
    table_[id].data = nullptr;
  }
  /// Gives a value whose only copy is on the GPU a buffer of that many words, for the caller to fill.
  Word* allocate_for_download(ir::ValueId id, int64_t count);
  /// Makes result `i` of a step the view that its layout gives, if that is not copied.
  void place_view(const Step& step, size_t i);
  ops::Call call_of(const Step& step) const;

  /// Gives a parameter elements that the caller keeps alive.
  void borrow_input(ir::ValueId id, const Shape& shape, const void* words);
  /// Gives a parameter a buffer, for the caller to fill.
  Word* allocate_input(ir::ValueId id, const Shape& shape);
  void set_state(ir::ValueId id, StateBuffer& state) { table_[id].state = &state; }

  /// Whether the step's layout from the last call may no longer hold.
  bool needs_layout(const Step& step) const { return shapes_changed_ || layouts_[step.index].depends_on_elements; }
  /// The same for a step in a branch or a loop, which the call or the turn that changed a shape may not have reached.
  bool needs_nested_layout(const Step& step) const {
    return layouts_[step.index].version != version_ || layouts_[step.index].depends_on_elements;
  }
  /// Runs the step's shape rule, and chooses its views and its method.
  void lay_out(const Step& step);
  /// Marks the step's results as yet to be computed.
  void defer(const Step& step);

  /// Computes the results of a step that has been laid out.
  void run(const Step& step, bool may_update_in_place);
  /// Computes a region of them that is not kSkipped. `wanted` has a box for each value. It returns false as
  /// StepRegion::run does.
  bool run_region(const Step& step, const ops::StepRegion& region, std::span<const ops::Box> wanted);
  /// That of the step that ran last.
  const ops::Method& last_method() const { return last_method_; }

  void release(std::span<const ir::ValueId> ids);
  std::vector<Held> hold(std::span<const ir::ValueId> ids);
  /// Makes held values those of `ids`, whose declared types they must have.
  void assign(std::span<const ir::ValueId> ids, const std::vector<Held>& values, bool keeps_widening = false);
  void drop(std::vector<Held>& values);

  /// Ends a call that ran to its end.
  void finish();
  /// Ends a call at any point.
  void abandon();

 private:
  void note_change();
  void set_shape(ir::ValueId id, const Shape& shape);
  void allocate(ir::ValueId id);
  bool update_in_place(const Step& step);
  /// Without `wanted`, a view that must be copied is copied whole.
  void place_views(const Step& step, std::span<const ops::Box> wanted);
  void run_narrowed(const Step& step, const ops::StepRegion& region);
  TensorRef narrowed_operand(const TensorRef& whole, const ops::OperandRegion& region, bool may_be_strided);
  TensorRef temporary(DType dtype, const Shape& shape);

  const Plan& plan_;
  int threads_;
  std::vector<ops::Operand> table_;
  std::vector<BufferPool::Id> buffer_of_;
  std::vector<DeviceCopy> device_copies_;  ///< Empty without a GPU.
  std::vector<Layout> layouts_;            ///< By Step::index.
  BufferPool pool_;
  /// Set from the first value of a call whose shape differs from the call before.
  bool shapes_changed_ = true;
  std::uint64_t version_ = 1;
  ops::Method last_method_;
  ops::CallCopy narrowed_;
  std::vector<BufferPool::Id> temporaries_;
};

}  // namespace milrun::runtime
