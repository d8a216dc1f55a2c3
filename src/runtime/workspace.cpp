#include "runtime/workspace.h"

#include <algorithm>
#include <bit>

#include "core/tensor_limit.h"
#include "kernels/convert.h"
#include "kernels/copy.h"
#include "ops/evaluate.h"
#include "ops/moves.h"

namespace milrun::runtime {

Workspace::Workspace(const Plan& plan, int threads)
    : plan_(plan),
      threads_(threads),
      table_(plan.operands),
      buffer_of_(table_.size(), BufferPool::kNone),
      device_copies_(plan.gpu ? table_.size() : 0),
      layouts_(plan.step_count) {}

ops::Call Workspace::call_of(const Step& step) const {
  return {
      step.binding, table_.data(), {.threads = threads_, .arithmetic = step.arithmetic}, layouts_[step.index].method};
}

void Workspace::note_change() {
  shapes_changed_ = true;
  ++version_;
}

void Workspace::set_shape(ir::ValueId id, const Shape& shape) {
  ops::Operand& operand = table_[id];
  if (operand.shape == shape) return;
  operand.shape = shape;
  operand.strides = dense_strides(shape);
  note_change();
}

void Workspace::allocate(ir::ValueId id) {
  buffer_of_[id] = pool_.acquire(checked_mul(table_[id].count(), sizeof(Word)));
  table_[id].data = pool_.data(buffer_of_[id]);
}

void Workspace::borrow_input(ir::ValueId id, const Shape& shape, const void* words) {
  set_shape(id, shape);
  table_[id].data = const_cast<void*>(words);
}

Word* Workspace::allocate_input(ir::ValueId id, const Shape& shape) {
  set_shape(id, shape);
  allocate(id);
  return table_[id].words();
}

Word* Workspace::allocate_for_download(ir::ValueId id, int64_t count) {
  buffer_of_[id] = pool_.acquire(checked_mul(count, sizeof(Word)));
  table_[id].data = pool_.data(buffer_of_[id]);
  device_copies_[id].is_only_copy = false;
  return table_[id].words();
}

void Workspace::lay_out(const Step& step) {
  const ops::OpDef& def = step.def();
  const std::vector<ir::ValueId>& outputs = step.op->outputs;
  Layout& layout = layouts_[step.index];
  layout.method = {};
  const ops::Call call = call_of(step);
  const ops::Types types = def.infer(call);
  ops::check_result_count(types.size(), outputs.size());
  layout.is_empty = !outputs.empty();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ir::Value& declared = plan_.function.values[outputs[i]];
    if (declared.type.kind == ir::ValueKind::kTensor) {
      check_tensor_size(types[i].shape);
      ops::check_result(types[i], declared);
      set_shape(outputs[i], types[i].shape);
    }
    layout.is_empty = layout.is_empty && declared.type.kind == ir::ValueKind::kTensor && types[i].shape.count() == 0;
  }
  if (def.view != nullptr && !step.is_shape_only) {
    for (const ir::ValueId id : outputs) table_[id].strides = dense_strides(table_[id].shape);
    const bool is_view = !layout.is_empty && def.view(call, {table_.data(), outputs});
    // The layouts of later steps depend on strides as well as on shapes.
    if (is_view == layout.views.empty()) note_change();
    layout.views.resize(is_view ? outputs.size() : 0);
    for (size_t i = 0; i < layout.views.size(); ++i) {
      ops::Operand& result = table_[outputs[i]];
      if (result.strides != layout.views[i].strides) note_change();
      const bool is_dense = result.is_dense();
      // On a GPU, only a copy can walk backwards.
      const bool suits_device =
          !plan_.gpu || std::ranges::all_of(result.strides, [](int64_t stride) { return stride >= 0; });
      const bool is_usable =
          is_dense || (plan_.may_be_strided[outputs[i]] != 0 && result.has_dense_rows() && suits_device);
      layout.views[i] = {
          .strides = result.strides, .offset = ops::elements_between(call.operand(0), result), .is_copied = !is_usable};
      if (is_dense || !is_usable) result.strides = dense_strides(result.shape);
    }
  }
  const bool is_on_cpu = !plan_.gpu || !step.cpu_reason.empty();
  if (def.choose_method != nullptr && !layout.is_empty && is_on_cpu) layout.method = def.choose_method(call);
  layout.depends_on_elements = call.read_variable_elements();
  layout.version = version_;
}

void Workspace::defer(const Step& step) {
  for (const ir::ValueId id : step.op->outputs) table_[id].data = nullptr;
}

void Workspace::run(const Step& step, bool may_update_in_place) {
  const Layout& layout = layouts_[step.index];
  last_method_ = layout.method;
  if (may_update_in_place && step.may_update_in_place && update_in_place(step)) return;
  if (step.is_shape_only) return;
  if (!layout.views.empty()) return place_views(step, {});
  const std::vector<ir::ValueId>& outputs = step.op->outputs;
  for (const ir::ValueId id : outputs) {
    if (plan_.function.type(id).kind == ir::ValueKind::kTensor) allocate(id);
  }
  if (layout.is_empty) return;
  step.def().run(call_of(step), {table_.data(), outputs});
  if (step.arithmetic != kernels::Arithmetic::kRounded) return;
  for (const ir::ValueId id : outputs) {
    const ops::Operand& result = table_[id];
    if (result.dtype == DType::kFp16 && !result.list) kernels::round_to_fp16(result.floats(), result.count());
  }
}

/// Returns false, with nothing done, if a view or a loop still holds the first operand.
bool Workspace::update_in_place(const Step& step) {
  const ir::ValueId source = step.binding.operands[0];
  const ir::ValueId result = step.op->outputs[0];
  if (layouts_[step.index].is_empty || !pool_.has_one_user(buffer_of_[source]) || !table_[source].is_dense())
    return false;
  table_[result].data = table_[source].data;
  pool_.share(buffer_of_[result] = buffer_of_[source]);
  step.def().run(call_of(step), {table_.data(), step.op->outputs});
  return true;
}

void Workspace::place_view(const Step& step, size_t i) {
  const ir::ValueId source = step.binding.operands[0];
  const ir::ValueId id = step.op->outputs[i];
  table_[id].data = ops::advanced(table_[source].data, layouts_[step.index].views[i].offset);
  pool_.share(buffer_of_[id] = buffer_of_[source]);
}

void Workspace::place_views(const Step& step, std::span<const ops::Box> wanted) {
  const ir::ValueId source = step.binding.operands[0];
  const std::vector<Layout::View>& views = layouts_[step.index].views;
  for (size_t i = 0; i < views.size(); ++i) {
    if (!views[i].is_copied) {
      place_view(step, i);
      continue;
    }
    const ir::ValueId id = step.op->outputs[i];
    const ops::Operand& result = table_[id];
    void* start = ops::advanced(table_[source].data, views[i].offset);
    allocate(id);
    const TensorRef view{{result.dtype, result.shape}, views[i].strides, start};
    if (wanted.empty()) {
      kernels::copy({threads_}, view, result);
    } else if (!wanted[id].is_empty) {
      kernels::copy({threads_}, ops::view_of(view, wanted[id]), ops::view_of(result, wanted[id]));
    }
  }
}

bool Workspace::run_region(const Step& step, const ops::StepRegion& region, std::span<const ops::Box> wanted) {
  using enum ops::StepRegion::Kind;
  last_method_ = {};
  const bool is_view = region.kind == kView || region.kind == kReshape;
  if (is_view && !layouts_[step.index].views.empty()) {
    place_views(step, wanted);
    return true;
  }
  if (region.kind == kWhole || region.kind == kView) {
    run(step, false);
    return true;
  }
  for (const ir::ValueId id : step.op->outputs) allocate(id);
  if (region.kind == kCustom) return region.run(call_of(step), region, table_[step.op->outputs[0]]);
  if (region.kind == kNarrowed) {
    run_narrowed(step, region);
  } else {
    const TensorRef& x = table_[step.binding.operands[0]];
    const TensorRef result = TensorRef::dense(x.dtype, x.shape, table_[step.op->outputs[0]].data);
    kernels::copy({threads_}, ops::view_of(x, region.result), ops::view_of(result, region.result));
  }
  return true;
}

/// Runs the op, unchanged, on boxes of its operands. A box that it cannot read or write in place goes through a copy.
void Workspace::run_narrowed(const Step& step, const ops::StepRegion& region) {
  const ops::Call whole = call_of(step);
  narrowed_.assign(whole, {table_.data(), step.op->outputs});
  for (const ops::OperandRegion& operand : region.operands) {
    const bool may_be_strided = !operand.prefers_dense && step.binding.param_at(operand.slot).has(ops::kStrided);
    narrowed_.operand(operand.slot) = {narrowed_operand(whole.operand(operand.slot), operand, may_be_strided)};
  }
  const ops::Outputs results = narrowed_.results();
  TensorRef target;
  if (results.size() > 0) {
    target = ops::view_of(results[0], region.result);
    results[0] = {target.is_dense() ? TensorRef::dense(target.dtype, target.shape, target.data)
                                    : temporary(target.dtype, target.shape)};
  }
  // Fewer rows may call for another method than the whole step's.
  if (step.def().choose_method != nullptr) last_method_ = step.def().choose_method(narrowed_.call(whole.context()));
  step.def().run(narrowed_.call(whole.context(), last_method_), results);
  if (results.size() > 0 && results[0].data != target.data) kernels::copy({threads_}, results[0], target);
  for (const BufferPool::Id id : temporaries_) pool_.release(id);
  temporaries_.clear();
}

TensorRef Workspace::narrowed_operand(const TensorRef& whole, const ops::OperandRegion& region, bool may_be_strided) {
  const TensorRef view = ops::view_of(whole, region.view);
  const bool is_all_valid = region.valid == region.view;
  if (is_all_valid && view.is_dense()) return TensorRef::dense(view.dtype, view.shape, view.data);
  if (is_all_valid && may_be_strided && view.has_dense_rows()) return view;
  const TensorRef copy = temporary(view.dtype, view.shape);
  if (!is_all_valid) ops::fill_with({threads_}, std::bit_cast<Word>(region.filler), copy);
  if (region.valid.is_empty) return copy;
  ops::Box inside = region.valid;
  for (int axis = 0; axis < inside.rank(); ++axis)
    inside.set(axis, inside.begin[axis] - region.view.begin[axis], inside.end[axis] - region.view.begin[axis]);
  kernels::copy({threads_}, ops::view_of(whole, region.valid), ops::view_of(copy, inside));
  return copy;
}

TensorRef Workspace::temporary(DType dtype, const Shape& shape) {
  temporaries_.push_back(pool_.acquire(checked_mul(shape.count(), sizeof(Word))));
  return TensorRef::dense(dtype, shape, pool_.data(temporaries_.back()));
}

void Workspace::release(std::span<const ir::ValueId> ids) {
  for (const ir::ValueId id : ids) {
    pool_.release(std::exchange(buffer_of_[id], BufferPool::kNone));
    table_[id].list.reset();
    if (plan_.gpu) device_copies_[id] = {};
  }
}

std::vector<Workspace::Held> Workspace::hold(std::span<const ir::ValueId> ids) {
  std::vector<Held> values;
  for (const ir::ValueId id : ids) {
    values.push_back({table_[id], buffer_of_[id], plan_.gpu ? device_copies_[id] : DeviceCopy()});
    pool_.share(buffer_of_[id]);
  }
  return values;
}

void Workspace::assign(std::span<const ir::ValueId> ids, const std::vector<Held>& values, bool keeps_widening) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const ops::Operand& value = values[i].operand;
    const ir::Value& declared = plan_.function.values[ids[i]];
    if (declared.type.kind == ir::ValueKind::kTensor) ops::check_result(value, declared);
    set_shape(ids[i], value.shape);
    ops::Operand& target = table_[ids[i]];
    target.data = value.data;
    target.list = value.list;
    target.state = value.state;
    if (plan_.gpu) device_copies_[ids[i]] = values[i].device_copy;
    // Whether a cast is a view depends on this.
    if (keeps_widening && std::exchange(target.is_widened, value.is_widened) != value.is_widened) ++version_;
    pool_.share(buffer_of_[ids[i]] = values[i].buffer);
  }
}

void Workspace::drop(std::vector<Held>& values) {
  for (const Held& value : values) pool_.release(value.buffer);
  values.clear();
}

void Workspace::finish() {
  shapes_changed_ = false;
  release(plan_.body.survivors);
}

void Workspace::abandon() {
  note_change();
  temporaries_.clear();
  pool_.release_all();
  std::ranges::fill(buffer_of_, BufferPool::kNone);
  for (ops::Operand& operand : table_) operand.list.reset();
  std::ranges::fill(device_copies_, DeviceCopy());
}

}  // namespace milrun::runtime
