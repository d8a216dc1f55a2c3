#include "runtime/executor.h"

#include <optional>

#include "core/stop_check.h"

namespace milrun::runtime {
namespace {

/// Far beyond any sequence that a model loops over, and reached within a minute or so by a loop that never ends.
constexpr int64_t kMaxIterations = 50'000'000;

}  // namespace

Executor::Executor(const Plan& plan, const Prologue* prologue, int threads)
    : plan_(plan), prologue_(prologue), workspace_(plan, threads) {
  if (plan.gpu) offload_ = std::make_unique<Offload>(plan, workspace_);
}

void Executor::abandon() {
  frames_.clear();
  workspace_.abandon();
}

void Executor::start(const CallContext& context, std::span<const Unread> unread, bool may_bound_keys) {
  if (++calls_ == 2 && !offload_) prefetcher_ = StepPrefetcher(plan_, workspace_.layouts(), workspace_.values());
  context_ = context;
  if (context.cancelled != nullptr && !*context.cancelled) context_.cancelled = nullptr;
  unread_ = unread;
  may_bound_keys_ = may_bound_keys;
  has_regions_ = false;
  dying_ = {};
  frames_.clear();
  const std::span<const Step> steps = plan_.body.steps;
  const bool may_skip = prologue_ != nullptr && (prologue_->may_drop_rows || !unread.empty());
  const size_t split = may_skip ? prologue_->entries.size() : 0;
  frames_.push_back({.phase = Phase::kBody, .steps = steps.subspan(split)});
  if (!may_skip) return;
  frames_.push_back({.phase = Phase::kDeferred, .steps = steps.first(split)});
  frames_.push_back({.phase = Phase::kPrologue, .steps = steps.first(split)});
}

template <class Action>
auto Executor::on_this_thread(const Action& action) {
  const auto check = [this] { check_cancelled(); };
  std::optional<StopCheck> stop_check;
  if (context_.cancelled != nullptr) stop_check.emplace(check);
  const BufferPool::InUse in_use(workspace_.pool());
  try {
    return action();
  } catch (const Offload::RunError& error) {
    rethrow_at(error.step != nullptr ? ir::place_of(*error.step->op, plan_.function, plan_.source) : plan_.source,
               error);
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::kCancelled || step_ == nullptr) throw;
    rethrow_at(ir::place_of(*step_->op, plan_.function, plan_.source), error);
  }
}

const Step* Executor::next() {
  workspace_.release(std::exchange(dying_, {}));
  return on_this_thread([this]() -> const Step* {
    while (!frames_.empty()) {
      Frame& frame = frames_.back();
      if (frame.steps.empty()) {
        leave(frame);
        continue;
      }
      step_ = &frame.steps.front();
      frame.steps = frame.steps.subspan(1);
      if (frame.owner == nullptr) prefetcher_.prefetch_after(step_ - plan_.body.steps.data());
      if (!step_->blocks.empty()) {
        enter(*step_);
      } else if (prepare(*step_, frame.phase)) {
        return step_;
      }
    }
    if (offload_) offload_->finish();
    return nullptr;
  });
}

bool Executor::run() {
  check_cancelled();
  return on_this_thread([this] {
    if (region_ != nullptr) return workspace_.run_region(*step_, *region_, regions_->wanted_boxes());
    offload_ ? offload_->run(*step_, may_update_in_place_) : workspace_.run(*step_, may_update_in_place_);
    if (offload_ && context_.keeps_operands) {
      offload_->fetch(step_->op->outputs);
      offload_->fetch(step_->binding.operands);
    }
    return true;
  });
}

bool Executor::prepare(const Step& step, Phase phase) {
  region_ = nullptr;
  if (phase != Phase::kPrologue && phase != Phase::kDeferred) {
    if (offload_) offload_->fetch(step.host_operands);
    if (phase == Phase::kBody ? workspace_.needs_layout(step) : workspace_.needs_nested_layout(step))
      workspace_.lay_out(step);
    may_update_in_place_ = !context_.keeps_operands;
    dying_ = step.dying;
    return true;
  }
  // These two phases run steps out of order, so an operand's last reader in the plan need not be the last to run.
  may_update_in_place_ = false;
  const size_t position = &step - plan_.body.steps.data();
  const Prologue::Entry& entry = prologue_->entries[position];
  if (phase == Phase::kPrologue) {
    if (workspace_.needs_layout(step)) workspace_.lay_out(step);
    if (entry.runs_ahead) {
      dying_ = entry.dying;
    } else {
      workspace_.defer(step);
    }
    return entry.runs_ahead;
  }
  if (has_regions_ && !entry.runs_ahead) region_ = &regions_->region(position);
  if (entry.runs_ahead || (region_ != nullptr && region_->kind == ops::StepRegion::Kind::kSkipped)) {
    workspace_.release(step.dying);
    return false;
  }
  dying_ = step.dying;
  return true;
}

void Executor::enter(const Step& step) {
  Frame& frame = frames_.emplace_back(Frame{.owner = &step});
  if (step.op->kind == "cond") return enter_block(frame, Phase::kBranch, is_true(step.binding.operands[0]) ? 0 : 1);
  frame.variables = workspace_.hold(step.binding.operands);
  enter_block(frame, Phase::kLoopCondition, 0);
}

void Executor::enter_block(Frame& frame, Phase phase, size_t block) {
  // Both blocks of a loop may be without steps.
  check_cancelled();
  frame.phase = phase;
  frame.block = &frame.owner->blocks[block];
  frame.steps = frame.block->steps;
  // coremltools casts a loop's variable to fp16 and back on each turn. If it is known to be widened, that copies
  // nothing.
  workspace_.assign(frame.block->block->params, frame.variables, phase == Phase::kLoopBody);
}

void Executor::leave(Frame& frame) {
  if (frame.owner == nullptr) {
    if (frame.phase == Phase::kPrologue) find_regions();
    frames_.pop_back();
    return;
  }
  step_ = frame.owner;
  const PlannedBlock& block = *frame.block;
  if (frame.phase != Phase::kLoopCondition) {
    frame.variables = workspace_.hold(block.block->results);
    workspace_.release(block.survivors);
    return frame.phase == Phase::kBranch ? finish_control_flow(frame) : enter_block(frame, Phase::kLoopCondition, 0);
  }
  const bool goes_on = is_true(block.block->results[0]);
  workspace_.release(block.survivors);
  if (!goes_on) return finish_control_flow(frame);
  if (frame.iterations++ == kMaxIterations)
    fail("it has not ended after {} iterations, which is the limit", kMaxIterations);
  enter_block(frame, Phase::kLoopBody, 1);
  // The body is then a variable's only user, and may update it in place.
  workspace_.drop(frame.variables);
}

void Executor::finish_control_flow(Frame& frame) {
  workspace_.assign(frame.owner->op->outputs, frame.variables);
  workspace_.drop(frame.variables);
  workspace_.release(frame.owner->dying);
  frames_.pop_back();
}

void Executor::find_regions() {
  if (unread_.empty() && !prologue_->is_worth_searching(workspace_.values())) return;
  if (!regions_) regions_ = std::make_unique<RegionPropagation>(*prologue_, workspace_.values());
  has_regions_ = regions_->propagate(unread_, may_bound_keys_);
}

bool Executor::is_true(ir::ValueId condition) {
  if (offload_) offload_->fetch({&condition, 1});
  const ops::Operand& value = workspace_.values()[condition];
  if (value.count() != 1) fail("its condition has shape {}; expected a single value", value.shape);
  return *value.ints() != 0;
}

void Executor::check_cancelled() const {
  if (context_.cancelled != nullptr && (*context_.cancelled)())
    throw Error(Error::Kind::kCancelled, "the call was cancelled");
}

}  // namespace milrun::runtime
