#include "runtime/padding/partial_step.h"

#include <algorithm>
#include <bit>

#include "kernels/copy.h"
#include "ops/moves.h"

namespace milrun::runtime {
namespace {

bool takes_strides(const ops::Binding& binding, size_t slot) {
  const auto after = std::ranges::upper_bound(binding.starts, static_cast<int32_t>(slot));
  return (binding.def->params[after - binding.starts.begin() - 1].flags & ops::kStrided) != 0;
}

}  // namespace

TensorRef PartialStep::spare(DType dtype, const Shape& shape) {
  spares_.push_back(pool_.acquire(checked_mul(shape.count(), sizeof(Word))));
  return TensorRef::dense(dtype, shape, pool_.data(spares_.back()));
}

TensorRef PartialStep::given(const TensorRef& whole, const Need& need, bool may_be_strided,
                             const kernels::Context& context) {
  const TensorRef view = view_of(whole, need.given);
  const bool is_all_real = need.real == need.given;
  if (is_all_real && view.is_dense()) return TensorRef::dense(view.dtype, view.shape, view.data);
  if (is_all_real && may_be_strided && view.has_dense_rows()) return view;
  const TensorRef copy = spare(view.dtype, view.shape);
  if (!is_all_real) ops::fill_with(context, std::bit_cast<Word>(need.filler), copy);
  if (need.real.is_empty) return copy;
  Part inside = need.real;
  for (int axis = 0; axis < inside.rank(); ++axis)
    inside.set(axis, inside.begin[axis] - need.given.begin[axis], inside.end[axis] - need.given.begin[axis]);
  kernels::copy(context, view_of(whole, need.real), view_of(copy, inside));
  return copy;
}

void PartialStep::run(const Step& step, const Cut& cut, const ops::Operand* table, const kernels::Context& context) {
  // If the last run failed, the pool has taken its buffers back.
  spares_.clear();
  local_.take(step, table);
  for (const Need& need : cut.needs) {
    ops::Operand& operand = local_.operand(need.slot);
    operand = {given(operand, need, !need.prefers_dense && takes_strides(step.binding, need.slot), context)};
  }
  const ops::Outputs results = local_.results();
  TensorRef target;
  if (results.size() > 0) {
    target = view_of(results[0], cut.result);
    results[0] = {target.is_dense() ? TensorRef::dense(target.dtype, target.shape, target.data)
                                    : spare(target.dtype, target.shape)};
  }
  step.binding.def->run(local_.call(context), results);
  if (results.size() > 0 && results[0].data != target.data) kernels::copy(context, results[0], target);
  for (const BufferPool::Id id : spares_) pool_.release(id);
}

}  // namespace milrun::runtime
