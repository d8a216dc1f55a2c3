#include "runtime/offload.h"

#include <algorithm>
#include <chrono>
#include <deque>

#include "backends/lowering/elementwise.h"
#include "backends/lowering/rules.h"
#include "ops/moves.h"

namespace milrun::runtime {
namespace {

using backends::Role;

constexpr int64_t kWordBytes = sizeof(Word);

/// The words from a tensor's first element to its last. No value of a plan that has a GPU has a negative stride.
int64_t extent_of(const TensorRef& tensor) {
  int64_t last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) last += tensor.strides[axis] * (tensor.shape[axis] - 1);
  return tensor.count() > 0 ? last + 1 : 0;
}

bool is_copied(const Layout::View& view) { return view.is_copied; }

void copy_views(backends::StepBuilder& builder, const Layout& layout, const ops::Call& call, ops::Operands results) {
  const TensorRef source = builder.operand(call.operand(0));
  for (size_t i = 0; i < results.size(); ++i) {
    const Layout::View& view = layout.views[i];
    if (view.is_copied)
      backends::launch_copy(builder, {results[i], view.strides, ops::advanced(source.data, view.offset)},
                            builder.result(results[i]));
  }
}

}  // namespace

Offload::Offload(const Plan& plan, Workspace& workspace)
    : plan_(plan),
      workspace_(workspace),
      stream_(*plan.gpu),
      undo_log_(plan.gpu->device(), stream_),
      lowered_(plan.step_count),
      steps_(plan.step_count) {}

void Offload::start(bool is_timed) {
  plan_.gpu->device().check_usable();
  stream_.set_timed(is_timed);
  stream_.take_timings();
  waited_seconds_ = 0;
}

void Offload::take_state(StateBuffer& state) const {
  if (backends::DeviceState::suits(state.type())) {
    backends::DeviceState::of(state, plan_.gpu);
  } else {
    state.leave_device();
  }
}

int64_t Offload::misalignment(ir::ValueId id) const { return workspace_.device_copy(id).offset % 16; }

const backends::Place& Offload::send(ir::ValueId id) {
  Workspace::DeviceCopy& copy = workspace_.device_copy(id);
  if (copy.allocation) return copy;
  const ops::Operand& operand = value(id);
  if (operand.constant != nullptr) return copy = {{plan_.gpu_weights->words(*operand.constant)}};
  return copy = {stream_.send(std::as_bytes(std::span(operand.words(), extent_of(operand))))};
}

void Offload::download(std::span<const ir::ValueId> ids) {
  std::vector<backends::Stream::Download> downloads;
  for (const ir::ValueId id : ids) {
    if (!workspace_.device_copy(id).is_only_copy) continue;
    const int64_t count = extent_of(value(id));
    const std::span words(workspace_.allocate_for_download(id, count), count);
    if (count > 0) downloads.push_back({workspace_.device_copy(id), std::as_writable_bytes(words)});
  }
  const auto start = std::chrono::steady_clock::now();
  const Step* faulty = nullptr;
  try {
    if (const std::optional<backends::Fault> fault = stream_.run(downloads)) {
      faulty = steps_[fault->step];
      // This throws what the CPU would.
      ops::IndexRule(workspace_.call_of(*faulty))(fault->index, fault->size);
    }
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kCancelled) throw;
    throw RunError(error, faulty);
  }
  waited_seconds_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Offload::fetch(std::span<const ir::ValueId> ids) {
  if (std::ranges::any_of(ids, [&](ir::ValueId id) { return workspace_.device_copy(id).is_only_copy; })) download(ids);
}

void Offload::finish() { download(plan_.function.body.results); }

void Offload::run_on_cpu(const Step& step, bool may_update_in_place, std::string_view reason) {
  const Layout& layout = workspace_.layouts()[step.index];
  last_ = {.cpu_reason = reason, .is_view = !layout.views.empty() && std::ranges::none_of(layout.views, is_copied)};
  std::vector<ir::ValueId> read;
  step.for_each_element_read([&](size_t slot) { read.push_back(step.binding.operands[slot]); });
  fetch(read);
  // A step that reads a state on the device gets a copy of it. No step that writes one falls back.
  std::deque<StateBuffer> copies;
  std::vector<std::pair<ir::ValueId, StateBuffer*>> originals;
  for (const ir::ValueId id : read) {
    StateBuffer* state = value(id).state;
    if (state == nullptr || state->mirror() == nullptr || step.def().view != nullptr) continue;
    if (step.def().has(ops::kWritesState)) fail("it cannot write a state on a GPU, as {}", reason);
    download({});
    std::vector<std::byte> bytes(state->size_bytes());
    state->mirror()->read(bytes);
    copies.emplace_back(state->type()).assign(bytes.data());
    workspace_.set_state(id, copies.back());
    originals.emplace_back(id, state);
  }
  workspace_.run(step, may_update_in_place);
  for (const auto& [id, state] : originals) workspace_.set_state(id, *state);
}

/// Those of the step's views that are not copied. They share whichever copies their source has.
void Offload::make_views(const Step& step) {
  const ir::ValueId source = step.binding.operands[0];
  // A view of a weight would otherwise be sent on every call.
  if (value(source).constant != nullptr) send(source);
  const Workspace::DeviceCopy& whole = workspace_.device_copy(source);
  const std::vector<Layout::View>& views = workspace_.layouts()[step.index].views;
  for (size_t i = 0; i < views.size(); ++i) {
    if (views[i].is_copied) continue;
    if (!whole.is_only_copy) workspace_.place_view(step, i);
    if (whole.allocation)
      workspace_.device_copy(step.op->outputs[i]) = {{whole.allocation, whole.offset + views[i].offset * kWordBytes},
                                                     whole.is_only_copy};
  }
}

bool Offload::can_take_over_operand(const Step& step) const {
  const ir::ValueId id = step.binding.operands[0];
  const Workspace::DeviceCopy& copy = workspace_.device_copy(id);
  return copy.allocation.use_count() == 1 && copy.allocation->space == backends::Allocation::Space::kArena &&
         copy.offset == 0 && value(id).is_dense();
}

const Offload::Lowered& Offload::lowered(const Step& step, bool updates_in_place) {
  const Layout& layout = workspace_.layouts()[step.index];
  key_.assign(1, updates_in_place ? 1 : 0);
  for (const std::vector<ir::ValueId>* ids : {&step.binding.operands, &step.op->outputs}) {
    for (const ir::ValueId id : *ids) {
      if (value(id).constant != nullptr) continue;
      key_.insert(key_.end(), {misalignment(id), value(id).rank()});
      key_.insert(key_.end(), value(id).shape.begin(), value(id).shape.end());
      key_.insert(key_.end(), value(id).strides.begin(), value(id).strides.end());
    }
  }
  key_.push_back(std::ssize(layout.views));
  Lowered& lowered = lowered_[step.index];
  if (lowered.key == key_) return lowered;

  lowered = {};
  steps_[step.index] = &step;
  const ops::Call call = workspace_.call_of(step);
  const ops::Operands results(workspace_.values(), step.op->outputs);
  const std::function<int64_t(ir::ValueId)> misaligned = [this](ir::ValueId id) { return misalignment(id); };
  backends::StepBuilder builder({.device = plan_.gpu->device(),
                                 .weights = plan_.gpu_weights.get(),
                                 .values = workspace_.values(),
                                 .misalignment = &misaligned,
                                 .rounds = step.arithmetic == kernels::Arithmetic::kRounded,
                                 .updates_in_place = updates_in_place,
                                 .step = step.index});
  try {
    layout.views.empty() ? backends::lower(*step.rule, builder, call, results)
                         : copy_views(builder, layout, call, results);
    lowered.step = std::move(builder).finish();
  } catch (const backends::Declined& declined) {
    lowered.declined = declined.reason;
  }
  // The key holds neither the elements that the CPU reads, nor where a window on a state starts.
  const auto is_state = [&](ir::ValueId id) { return value(id).state != nullptr; };
  if (step.host_operands.empty() && std::ranges::none_of(step.binding.operands, is_state)) lowered.key = key_;
  return lowered;
}

void Offload::enqueue(const Step& step, const backends::LoweredStep& lowered, bool updates_in_place) {
  if (lowered.written) undo_log_.save(*value(step.binding.operands[0]).state, *lowered.written, step.index);
  places_.assign(lowered.roles.size(), {});
  for (size_t i = 0; i < places_.size(); ++i) {
    const ir::ValueId id = lowered.roles[i].value;
    if (lowered.roles[i].kind == Role::Kind::kOperand) {
      places_[i] = send(id);
    } else if (lowered.roles[i].kind == Role::Kind::kState) {
      places_[i] = static_cast<backends::DeviceState*>(value(id).state->mirror())->place();
    } else if (lowered.roles[i].kind == Role::Kind::kResult) {
      places_[i] = updates_in_place ? send(step.binding.operands[0]) : stream_.allocate(value(id).count() * kWordBytes);
      workspace_.give_device_result(id, places_[i]);
    }
  }
  stream_.enqueue(lowered, places_, step.index);
  places_.clear();
}

void Offload::run(const Step& step, bool may_update_in_place) {
  const Layout& layout = workspace_.layouts()[step.index];
  if (step.is_shape_only || layout.is_empty) {
    last_ = {.cpu_reason = step.cpu_reason, .is_view = true};
    return workspace_.run(step, false);
  }
  if (!step.cpu_reason.empty()) return run_on_cpu(step, may_update_in_place, step.cpu_reason);
  if (!layout.views.empty() && std::ranges::none_of(layout.views, is_copied)) {
    last_ = {.method = "view", .is_view = true};
    return make_views(step);
  }
  if (stream_.is_full()) download({});
  const bool updates_in_place = may_update_in_place && step.may_update_in_place && can_take_over_operand(step);
  const Lowered& made = lowered(step, updates_in_place);
  if (!made.declined.empty()) return run_on_cpu(step, may_update_in_place, made.declined);
  last_ = {.method = made.step.method};
  enqueue(step, made.step, updates_in_place);
  if (!layout.views.empty()) make_views(step);
}

}  // namespace milrun::runtime
