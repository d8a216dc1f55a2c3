#include "ops/regions.h"

#include "ops/axes.h"
#include "ops/op.h"

namespace milrun::ops {

std::optional<TensorRef> view_of_dense(const Call& call, Operands results, size_t result) {
  thread_local CallCopy copy;
  copy.assign(call, results);
  Operand& source = copy.operand(0);
  source.data = nullptr;
  source.strides = dense_strides(source.shape);
  if (!call.binding().def->view(copy.call({}), copy.results())) return std::nullopt;
  return copy.results()[result];
}

void needs_viewed_box(const RegionQuery& query) {
  const Shape& source = query.call.operand(0).shape;
  Box read;
  bool keeps_order = false;
  for (size_t i = 0; i < query.results.size(); ++i) {
    const Box& wanted = query.analysis.wanted(query.results[i]);
    if (wanted.is_empty) continue;
    // All of a reshape or a transpose is wanted, and so all of its source.
    if (query.results[i].count() == source.count() && wanted.covers(source)) return;
    const std::optional<TensorRef> view = view_of_dense(query.call, query.results, i);
    if (!view) return;
    read.join(source_of(wanted, *view, source));
    keeps_order = query.results.size() == 1 && view->is_dense() && view->count() == source.count();
  }
  query.region.kind = keeps_order ? StepRegion::Kind::kReshape : StepRegion::Kind::kView;
  query.region.result = read;
  query.need(size_t{0}, read, read);
}

void needs_whole_axes(const RegionQuery& query, kernels::Axes axes) {
  const Shape& x = query.call.shape("x");
  const Box& wanted = query.wanted();
  const bool keeps_axes = query.result().rank() == x.rank();
  Box read = Box::whole(x);
  Box result = Box::whole(query.result().shape);
  for (int axis = 0, at = 0; axis < x.rank(); at += keeps_axes || !axes[axis] ? 1 : 0, ++axis) {
    if (axes[axis]) continue;
    read.set(axis, wanted.begin[at], wanted.end[at]);
    result.set(at, read.begin[axis], read.end[axis]);
  }
  if (read.is_empty) return;
  query.compute(result);
  query.need("x", read);
}

void needs_whole_axis(const RegionQuery& query) {
  const int rank = query.call.shape("x").rank();
  if (rank > 0) needs_whole_axes(query, 1U << query.call.axis("axis", rank));
}

void needs_whole_listed_axes(const RegionQuery& query) {
  needs_whole_axes(query, axes_of(query.call, query.call.shape("x").rank()));
}

void needs_whole_rows(const RegionQuery& query) {
  const int rank = query.call.shape("x").rank();
  if (rank > 0) needs_whole_axes(query, 1U << (rank - 1));
}

}  // namespace milrun::ops
