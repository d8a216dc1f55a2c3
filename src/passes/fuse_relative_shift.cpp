// Transformer-XL lines up scores by relative position with two copies: it pads a column in front, swaps the last two
// sizes, drops the first row and reshapes back. If only the columns that never reach the padding are kept, it is a
// view.
#include "passes/layout.h"

namespace milrun::passes {
namespace {

bool pads_one_column(const Graph& graph, const Op& pad) {
  std::optional<std::vector<int32_t>> sizes = graph.ints(pad.arg("pad"));
  if (!sizes || sizes->size() < 2) return false;
  std::vector<int32_t> wanted(sizes->size(), 0);
  wanted[wanted.size() - 2] = 1;
  return sizes == wanted;
}

void fuse(Graph& graph, const Op& last) {
  const std::optional<AxisSlice> kept = as_axis_slice(graph, last.outputs[0]);
  const Op* back = kept ? graph.producer(kept->x, "reshape") : nullptr;
  const std::optional<AxisSlice> dropped = back != nullptr ? as_axis_slice(graph, back->arg("x")) : std::nullopt;
  const Op* swap = dropped ? graph.producer(dropped->x, "reshape") : nullptr;
  const Op* pad = swap != nullptr ? graph.producer(swap->arg("x"), "pad") : nullptr;
  if (pad == nullptr || !pads_one_column(graph, *pad)) return;
  const ir::Type x = graph.type(pad->arg("x"));
  const int rank = x.shape.rank();
  if (!x.is_static() || !is_float(x.dtype) || rank < 2 || graph.type(kept->x).shape != x.shape) return;
  const int64_t rows = x.shape[rank - 2];
  const int64_t columns = x.shape.back();
  const bool is_shift = graph.type(dropped->x).shape == x.shape.slice(0, rank - 2).append(Shape{columns + 1, rows}) &&
                        dropped->axis == rank - 2 && dropped->first == 1 && dropped->count == columns;
  if (!is_shift || kept->axis != rank - 1 || kept->first != 0 || rows - 1 + kept->count > columns) return;
  graph.replace(
      last, "relative_shift",
      {{"x", {pad->arg("x")}}, {"columns", {graph.add_constant(make_int(static_cast<int32_t>(kept->count)))}}});
}

}  // namespace

void fuse_relative_shift(Graph& graph) {
  graph.for_each_op("slice_by_index", [&](const Op& op) { fuse(graph, op); });
}

}  // namespace milrun::passes
