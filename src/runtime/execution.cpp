#include "runtime/execution.h"

#include <algorithm>

#include "core/tensor_limit.h"
#include "core/thread_pool.h"
#include "kernels/convert.h"
#include "runtime/profile.h"

namespace milrun::runtime {
namespace {

constexpr int64_t kConversionGrain = 4 * kernels::kStreamGrain;

std::vector<Unread> locate(const CompiledFunction& function, std::span<const Region> regions) {
  const FunctionInfo& info = function.plan().function.info;
  std::vector<Unread> unread;
  for (const Region& region : regions) {
    for (size_t i = 0; i < info.outputs.size(); ++i) {
      if (info.outputs[i].name == region.name) unread.push_back({&region, false, function.interface().results[i]});
    }
    for (size_t i = 0; i < info.states.size(); ++i) {
      if (info.states[i].name == region.name)
        unread.push_back({&region, true, static_cast<size_t>(function.interface().states[i])});
    }
  }
  return unread;
}

/// Writes a box of a dense result to the same places of `output`.
void store_output(int threads, const TensorRef& result, const ops::Box& box, Tensor& output) {
  if (box.is_empty) return;
  // The box is copied in contiguous runs. A run spans the last axis that is not whole, and the axes after it.
  const Shape sizes = box.shape();
  int axis = std::max(result.rank() - 1, 0);
  while (axis > 0 && sizes[axis] == result.shape[axis]) --axis;
  const Shape runs = sizes.slice(0, axis);
  const int64_t length = sizes.count(axis, sizes.rank());
  const Shape strides = dense_strides(result.shape);
  parallel_ranges(threads, box.count(), kConversionGrain, [&](int64_t begin, int64_t end) {
    for (int64_t count = 0; begin < end; begin += count) {
      const int64_t first =
          offset_of(box.begin, strides) + offset_of(unflatten(begin / length, runs), strides) + begin % length;
      count = std::min(end - begin, length - begin % length);
      kernels::narrow(output.dtype(), result.words() + first, count,
                      static_cast<std::byte*>(output.data()) + stored_bytes(output.dtype(), first));
    }
  });
}

}  // namespace

Execution::Execution(const CompiledFunction& function, std::span<const Tensor> inputs,
                     std::span<StateBuffer* const> states, const CallContext& context,
                     std::unique_ptr<Executor> executor)
    : function_(function),
      inputs_(inputs),
      states_(states),
      context_(context),
      unread_(locate(function, context.unread)),
      executor_(executor ? std::move(executor) : function.idle_executors().take()) {
  if (!executor_) executor_ = function.make_executor();
  function.check_weight_files();
  start(true);
}

Execution::~Execution() {
  if (executor_) roll_back_states();
}

void Execution::roll_back_states() const {
  if (Offload* offload = executor_->offload()) offload->roll_back();
  for (StateBuffer* state : states_) state->roll_back();
}

void Execution::start(bool may_bound_keys) {
  const BufferPool::InUse in_use(executor_->workspace().pool());
  Offload* offload = executor_->offload();
  try {
    if (offload != nullptr) offload->start(context_.profiler != nullptr && context_.profiler->is_timed());
    for (size_t i = 0; i < states_.size(); ++i) {
      offload != nullptr ? offload->take_state(*states_[i]) : states_[i]->leave_device();
      executor_->workspace().set_state(function_.interface().states[i], *states_[i]);
    }
  } catch (const Error& error) {
    rethrow_at(function_.plan().source, error);
  }
  give_inputs();
  const auto uploaded = std::span(function_.interface().inputs).last(context_.uploaded_inputs.size());
  for (size_t i = 0; i < uploaded.size(); ++i)
    executor_->workspace().device_copy(uploaded[i]) = {{context_.uploaded_inputs[i]}};
  executor_->start(context_, unread_, may_bound_keys);
}

const Step* Execution::step() {
  for (;;) {
    // A step's time includes finding it and laying it out, so that the steps add up to the call.
    if (context_.profiler != nullptr) context_.profiler->start_step();
    const Step* step = executor_->next();
    if (step == nullptr) {
      if (context_.profiler != nullptr) context_.profiler->end_call(*executor_);
      return nullptr;
    }
    if (executor_->run()) {
      if (context_.profiler != nullptr) context_.profiler->end_step(function_.plan(), *step, *executor_);
      return step;
    }
    // A finite mask did not outweigh the keys that were dropped for it.
    roll_back_states();
    executor_->abandon();
    start(false);
  }
}

TensorMap Execution::finish() {
  TensorMap outputs;
  try {
    while (step() != nullptr) {
    }
    outputs = take_outputs();
    function_.check_weight_files();
  } catch (const Error& error) {
    // The executor's buffers serve the next call, unless it was memory that ran out.
    if (error.kind() == Error::Kind::kEnvironment) throw;
    roll_back_states();
    executor_->abandon();
    function_.idle_executors().keep(std::move(executor_));
    throw;
  }
  executor_->workspace().finish();
  if (Offload* offload = executor_->offload()) offload->commit();
  for (StateBuffer* state : states_) state->commit();
  function_.idle_executors().keep(std::move(executor_));
  return outputs;
}

void Execution::give_inputs() {
  const Plan& plan = function_.plan();
  const std::vector<ir::ValueId>& ids = function_.interface().inputs;
  Workspace& workspace = executor_->workspace();
  const FunctionInfo& info = plan.function.info;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const ir::Type& declared = plan.function.type(ids[i]);
    const Shape shape = Shape::of(inputs_[i].shape());
    try {
      check_tensor_size(shape);
    } catch (const Error& error) {
      fail_input("{}: input '{}': {}", plan.source, info.inputs[i].name, error.what());
    }
    // The passes rely on the program's own types, which a model's description could contradict.
    if (declared.has_rank && !fits(shape, declared.shape)) {
      fail_input("{}: input '{}' has shape {}; the program takes {}", plan.source, info.inputs[i].name, shape,
                 declared.shape);
    }
    const Tensor converted = inputs_[i].to(declared.dtype);
    if (bits_of(declared.dtype) == 32 && converted.data() == inputs_[i].data()) {
      workspace.borrow_input(ids[i], shape, converted.data());
      continue;
    }
    Word* words = workspace.allocate_input(ids[i], shape);
    parallel_ranges(function_.threads(), converted.size(), kConversionGrain, [&](int64_t begin, int64_t end) {
      kernels::widen(declared.dtype, converted.data(), begin, end - begin, words + begin);
    });
  }
}

TensorMap Execution::take_outputs() const {
  const Plan& plan = function_.plan();
  const FunctionInfo& info = plan.function.info;
  const BufferPool::InUse in_use(executor_->workspace().pool());
  TensorMap outputs;
  for (size_t i = 0; i < info.outputs.size(); ++i) {
    const size_t position = function_.interface().results[i];
    const TensorRef& result = values()[plan.function.body.results[position]];
    const DType wanted = info.outputs[i].dtype;
    Tensor output(is_float(wanted) == result.is_float() ? wanted : result.dtype, result.shape.to_vector());
    const ops::Box* box = executor_->computed_box(position);
    store_output(function_.threads(), result, box != nullptr ? *box : ops::Box::whole(result.shape), output);
    outputs.set(info.outputs[i].name, output.to(wanted));
  }
  return outputs;
}

}  // namespace milrun::runtime
