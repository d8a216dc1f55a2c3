// The way in which an executor runs a call that may have padding.
#include "kernels/copy.h"
#include "runtime/executor.h"
#include "runtime/observer.h"
#include "runtime/padding/demand.h"
#include "runtime/padding/partial_attention.h"
#include "runtime/padding/partial_step.h"

namespace milrun::runtime {

struct Executor::Padding {
  Demand demand;
  PartialStep partial_step;
};

void Executor::DeletePadding::operator()(Padding* padding) const { delete padding; }

const Part* Executor::read_part(size_t position) const {
  return is_cut_ ? padding_->demand.read_part(position) : nullptr;
}

size_t Executor::look_ahead(const Outline& outline) {
  for (size_t position = 0; position < outline.entries.size(); ++position) {
    const Step& step = plan_.body.steps[position];
    const Outline::Entry& entry = outline.entries[position];
    footprints_.fetch_after(position);
    const ops::Call call = call_of(step);
    if (entry.is_early) check_cancelled();
    if (entry.is_early && observer_ != nullptr) observer_->before(step);
    try {
      if (shapes_changed_ || layouts_[step.index].depends_on_elements) lay_out(step, call);
      if (entry.is_early) evaluate(step, call, nullptr);
    } catch (const ops::NotYetKnown&) {
      return position;
    } catch (const Error& error) {
      rethrow_in(step, error);
    }
    if (entry.is_early) {
      if (observer_ != nullptr) observer_->after(plan_, step, table_.data());
      release(entry.dying);
    } else {
      // So that a shape rule which asks for these elements throws, and does not read those of an earlier call.
      for (const ir::ValueId id : step.op->outputs) table_[id].data = nullptr;
    }
  }
  return outline.entries.size();
}

void Executor::evaluate_cut(const Step& step, const Cut& cut) {
  const ops::Call call = call_of(step);
  if (cut.kind == Cut::Kind::kNothing) return;
  if (cut.kind == Cut::Kind::kWhole) return evaluate(step, call, nullptr);
  const bool is_reshape = cut.kind == Cut::Kind::kReshape;
  if (cut.kind == Cut::Kind::kView || (is_reshape && !layouts_[step.index].views.empty()))
    return evaluate(step, call, &padding_->demand);
  for (const ir::ValueId id : step.op->outputs) allocate(id);
  if (is_reshape) {
    const TensorRef& x = table_[step.binding.operands[0]];
    const TensorRef result = TensorRef::dense(x.dtype, x.shape, table_[step.op->outputs[0]].data);
    return kernels::copy(call.context(), view_of(x, cut.result), view_of(result, cut.result));
  }
  if (cut.kind == Cut::Kind::kAttention) return attend_in_part(call, cut, table_[step.op->outputs[0]]);
  padding_->partial_step.run(step, cut, table_.data(), call.context());
}

void Executor::run_staged(const Outline& outline, const Reading& reading) {
  const std::span<const Step> steps = plan_.body.steps;
  const size_t known = look_ahead(outline);
  if (!reading.unread.empty() || (known == outline.entries.size() && outline.is_worth_searching(table_.data()))) {
    if (!padding_) padding_.reset(new Padding{{outline, table_.data()}, PartialStep(pool_)});
    is_cut_ = padding_->demand.find(known, reading);
  }
  for (size_t position = 0; position < known; ++position) {
    const Step& step = steps[position];
    footprints_.fetch_after(position);
    if (!outline.entries[position].is_early) {
      check_cancelled();
      if (observer_ != nullptr) observer_->before(step);
      try {
        is_cut_ ? evaluate_cut(step, padding_->demand.cut(position)) : evaluate(step, call_of(step), nullptr);
      } catch (const Error& error) {
        rethrow_in(step, error);
      }
      if (observer_ != nullptr) observer_->after(plan_, step, table_.data());
    }
    release(step.dying);
  }
  run_steps(steps.subspan(known), false);
}

}  // namespace milrun::runtime
