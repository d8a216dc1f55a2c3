#include "runtime/executor.h"

#include <algorithm>
#include <optional>

#include "core/stop_check.h"
#include "core/tensor_limit.h"
#include "kernels/convert.h"
#include "kernels/copy.h"
#include "ops/moves.h"
#include "passes/verify.h"
#include "runtime/observer.h"
#include "runtime/padding/demand.h"

namespace milrun::runtime {
namespace {

/// Far beyond any sequence that a model steps through, and reached within a minute or so by a loop that never ends.
constexpr int64_t kMaxIterations = 50'000'000;

}  // namespace

Executor::Executor(const Plan& plan, int threads)
    : plan_(plan),
      threads_(threads),
      table_(plan.operands),
      buffer_of_(table_.size(), BufferPool::kNone),
      layouts_(plan.step_count) {}

void Executor::set_shape(ir::ValueId id, const Shape& shape) {
  ops::Operand& operand = table_[id];
  if (operand.shape == shape) return;
  operand.shape = shape;
  operand.strides = dense_strides(shape);
  shapes_changed_ = true;
}

void Executor::allocate(ir::ValueId id) {
  buffer_of_[id] = pool_.acquire(checked_mul(table_[id].count(), sizeof(Word)));
  table_[id].data = pool_.data(buffer_of_[id]);
}

void Executor::release(std::span<const ir::ValueId> ids) {
  for (const ir::ValueId id : ids) {
    pool_.release(std::exchange(buffer_of_[id], BufferPool::kNone));
    table_[id].list.reset();
  }
}

void Executor::borrow_input(ir::ValueId id, const Shape& shape, const void* words) {
  set_shape(id, shape);
  table_[id].data = const_cast<void*>(words);
}

Word* Executor::allocate_input(ir::ValueId id, const Shape& shape) {
  set_shape(id, shape);
  allocate(id);
  return table_[id].words();
}

void Executor::run(const std::function<bool()>& cancelled, const Outline* outline, const Reading& reading) {
  cancelled_ = cancelled ? &cancelled : nullptr;
  observer_ = Observer::current();
  const auto check = [this] { check_cancelled(); };
  std::optional<StopCheck> stop_check;
  if (cancelled) stop_check.emplace(check);
  is_cut_ = false;
  if (++calls_ == 2 && outgrows_caches(plan_)) find_footprints();
  if (outline != nullptr && (outline->may_drop_rows || !reading.unread.empty())) return run_staged(*outline, reading);
  run_steps(plan_.body.steps, false);
}

void Executor::find_footprints() {
  for (const Step& step : plan_.body.steps) {
    const Layout& layout = layouts_[step.index];
    footprints_.add_step(plan_, step, table_.data());
    footprints_.add(&layout, sizeof layout);
    footprints_.add(layout.views.data(), layout.views.size() * sizeof(View));
  }
}

void Executor::finish(bool succeeded) {
  shapes_changed_ = !succeeded;
  if (succeeded) {
    release(plan_.body.survivors);
    return;
  }
  pool_.release_all();
  std::ranges::fill(buffer_of_, BufferPool::kNone);
  for (ops::Operand& operand : table_) operand.list.reset();
}

void Executor::check_cancelled() const {
  if (cancelled_ != nullptr && (*cancelled_)()) throw Error(Error::Kind::kCancelled, "the call was cancelled");
}

void Executor::run_steps(std::span<const Step> steps, bool is_nested) {
  for (const Step& step : steps) {
    if (!is_nested) footprints_.fetch_after(&step - plan_.body.steps.data());
    check_cancelled();
    if (step.blocks.empty()) {
      if (observer_ != nullptr) observer_->before(step);
      try {
        const ops::Call call = call_of(step);
        // A nested block may have been skipped by the call that changed the shapes.
        if (shapes_changed_ || is_nested || layouts_[step.index].depends_on_elements) lay_out(step, call);
        if (!step.may_update_in_place || !update_in_place(step, call)) evaluate(step, call, nullptr);
      } catch (const Error& error) {
        rethrow_in(step, error);
      }
      if (observer_ != nullptr) observer_->after(plan_, step, table_.data());
    } else if (step.op->kind == "cond") {
      run_cond(step);
    } else {
      run_loop(step);
    }
    release(step.dying);
  }
}

void Executor::rethrow_in(const Step& step, const Error& error) const {
  if (error.kind() == Error::Kind::kCancelled) throw error;
  rethrow_at(ir::place_of(*step.op, plan_.function, plan_.source), error);
}

void Executor::evaluate(const Step& step, const ops::Call& call, const Demand* demand) {
  const Layout& layout = layouts_[step.index];
  if (step.is_shape_only) return;
  if (!layout.views.empty()) {
    place_views(step, call.context(), demand);
    return;
  }
  const std::vector<ir::ValueId>& outputs = step.op->outputs;
  for (const ir::ValueId id : outputs) {
    if (plan_.function.type(id).kind == ir::ValueKind::kTensor) allocate(id);
  }
  if (layout.is_empty) return;
  step.binding.def->run(call, {table_.data(), outputs});
  if (step.arithmetic != kernels::Arithmetic::kRounded) return;
  for (const ir::ValueId id : outputs) {
    const ops::Operand& result = table_[id];
    if (result.dtype == DType::kFp16 && !result.list) kernels::round_to_fp16(result.floats(), result.count());
  }
}

bool Executor::update_in_place(const Step& step, const ops::Call& call) {
  const ir::ValueId source = step.binding.operands[0];
  const ir::ValueId result = step.op->outputs[0];
  if (layouts_[step.index].is_empty || !pool_.has_one_user(buffer_of_[source]) || !table_[source].is_dense() ||
      (observer_ != nullptr && observer_->reads_operands()))
    return false;
  table_[result].data = table_[source].data;
  pool_.share(buffer_of_[result] = buffer_of_[source]);
  step.binding.def->run(call, {table_.data(), step.op->outputs});
  return true;
}

void Executor::lay_out(const Step& step, const ops::Call& call) {
  const ops::OpDef& def = *step.binding.def;
  const std::vector<ir::ValueId>& outputs = step.op->outputs;
  Layout& layout = layouts_[step.index];
  const ops::Types types = def.infer(call);
  if (types.size() != outputs.size())
    fail("it gives {} results, and the program declares {}", types.size(), outputs.size());
  layout.is_empty = !outputs.empty();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const ir::Value& declared = plan_.function.values[outputs[i]];
    if (declared.type.kind == ir::ValueKind::kTensor) {
      check_tensor_size(types[i].shape);
      passes::check_result(types[i], declared);
      set_shape(outputs[i], types[i].shape);
    }
    layout.is_empty = layout.is_empty && declared.type.kind == ir::ValueKind::kTensor && types[i].shape.count() == 0;
  }
  if (def.view != nullptr && !step.is_shape_only) {
    const std::vector<View> before = shapes_changed_ ? std::vector<View>() : layout.views;
    for (const ir::ValueId id : outputs) table_[id].strides = dense_strides(table_[id].shape);
    const bool is_view = !layout.is_empty && def.view(call, {table_.data(), outputs});
    layout.views.resize(is_view ? outputs.size() : 0);
    for (size_t i = 0; i < layout.views.size(); ++i) {
      ops::Operand& result = table_[outputs[i]];
      const bool is_dense = result.is_dense();
      const bool is_usable = is_dense || (plan_.may_be_strided[outputs[i]] != 0 && result.has_dense_rows());
      layout.views[i] = {result.strides, ops::elements_between(table_[step.binding.operands[0]], result), !is_usable};
      if (is_dense || !is_usable) result.strides = dense_strides(result.shape);
    }
    shapes_changed_ = shapes_changed_ || !std::ranges::equal(before, layout.views, {}, &View::strides, &View::strides);
  }
  layout.depends_on_elements = call.read_variable_elements();
}

void Executor::place_views(const Step& step, const kernels::Context& context, const Demand* demand) {
  const ir::ValueId source = step.binding.operands[0];
  const std::vector<View>& views = layouts_[step.index].views;
  for (size_t i = 0; i < views.size(); ++i) {
    const ir::ValueId id = step.op->outputs[i];
    ops::Operand& result = table_[id];
    void* start = ops::advanced(table_[source].data, views[i].offset);
    if (views[i].is_copied) {
      allocate(id);
      const TensorRef view{{result.dtype, result.shape}, views[i].strides, start};
      if (demand == nullptr) {
        kernels::copy(context, view, result);
      } else if (const Part& part = demand->part(id); !part.is_empty) {
        kernels::copy(context, view_of(view, part), view_of(result, part));
      }
    } else {
      result.data = start;
      pool_.share(buffer_of_[id] = buffer_of_[source]);
    }
  }
}

std::vector<Executor::Held> Executor::hold(std::span<const ir::ValueId> ids) {
  std::vector<Held> values;
  for (const ir::ValueId id : ids) {
    values.push_back({table_[id], buffer_of_[id]});
    pool_.share(buffer_of_[id]);
  }
  return values;
}

void Executor::assign(const Step& step, std::span<const ir::ValueId> ids, const std::vector<Held>& values) {
  for (size_t i = 0; i < ids.size(); ++i) {
    const ops::Operand& value = values[i].operand;
    const ir::Value& declared = plan_.function.values[ids[i]];
    try {
      if (declared.type.kind == ir::ValueKind::kTensor) passes::check_result(value, declared);
    } catch (const Error& error) {
      rethrow_in(step, error);
    }
    set_shape(ids[i], value.shape);
    table_[ids[i]].data = value.data;
    table_[ids[i]].list = value.list;
    table_[ids[i]].state = value.state;
    pool_.share(buffer_of_[ids[i]] = values[i].buffer);
  }
}

void Executor::drop(const std::vector<Held>& values) {
  for (const Held& value : values) pool_.release(value.buffer);
}

bool Executor::is_true(const Step& step, ir::ValueId id) const {
  const ops::Operand& condition = table_[id];
  if (condition.count() != 1) {
    rethrow_in(step, Error(Error::Kind::kModel,
                           fmt::format("its condition has shape {}; expected a single value", condition.shape)));
  }
  return *condition.ints() != 0;
}

void Executor::run_cond(const Step& step) {
  const PlannedBlock& branch = step.blocks[is_true(step, step.binding.operands[0]) ? 0 : 1];
  run_steps(branch.steps, true);
  const std::vector<Held> results = hold(branch.block->results);
  release(branch.survivors);
  assign(step, step.op->outputs, results);
  drop(results);
}

void Executor::run_loop(const Step& step) {
  const PlannedBlock& condition = step.blocks[0];
  const PlannedBlock& body = step.blocks[1];
  std::vector<Held> variables = hold(step.binding.operands);
  for (int64_t iteration = 0;; ++iteration) {
    // Both blocks may be without steps.
    check_cancelled();
    assign(step, condition.block->params, variables);
    run_steps(condition.steps, true);
    const bool goes_on = is_true(step, condition.block->results[0]);
    release(condition.survivors);
    if (!goes_on) break;
    if (iteration == kMaxIterations) {
      rethrow_in(step, Error(Error::Kind::kModel,
                             fmt::format("it has not ended after {} iterations, which is the limit", kMaxIterations)));
    }
    assign(step, body.block->params, variables);
    // coremltools casts a variable to fp16 and back on each turn, which then need not copy it.
    for (size_t i = 0; i < variables.size(); ++i)
      table_[body.block->params[i]].is_widened = variables[i].operand.is_widened;
    drop(std::exchange(variables, {}));
    run_steps(body.steps, true);
    variables = hold(body.block->results);
    release(body.survivors);
  }
  assign(step, step.op->outputs, variables);
  drop(variables);
}

}  // namespace milrun::runtime
