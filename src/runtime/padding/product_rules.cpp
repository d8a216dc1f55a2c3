// Products are cut by rows, and convolutions along their spatial axes. Weights are always taken whole.
#include <algorithm>

#include "ops/conv.h"
#include "runtime/padding/finiteness.h"
#include "runtime/padding/mask_reader.h"
#include "runtime/padding/rules.h"

namespace milrun::runtime {
namespace {

void need_epilogue(const Cutting& c) {
  for (const ops::Key key : {ops::Key("addend"), ops::Key("gate")}) {
    if (c.call.has(key)) c.need(key, project(c.cut.result, c.call.shape(key)), project(c.wanted(), c.call.shape(key)));
  }
}

}  // namespace

void cut_linear(const Cutting& c) {
  const Shape& x = c.call.shape("x");
  if (x.count() == 0) return;
  c.compute(Part(c.wanted()).set(c.result().rank() - 1, 0, c.result().shape.back()));
  // Rows that lie apart would make one product each, and read the weights as often.
  c.need("x", project(c.cut.result, x).set(x.rank() - 1, 0, x.back())).prefers_dense = true;
  need_epilogue(c);
}

void cut_matmul(const Cutting& c) {
  struct Side {
    ops::Key key;
    const ops::Operand& operand;
    int depth_axis;
    int line_axis;
    int result_axis;
  };
  const int rank = c.result().rank();
  const auto side = [&](ops::Key key, bool depth_is_last, int result_axis) {
    const ops::Operand& operand = c.call.tensor(key);
    const int last = operand.rank() - 1;
    return Side{key, operand, depth_is_last ? last : last - 1, depth_is_last ? last - 1 : last, result_axis};
  };
  const Side sides[] = {side("x", !c.call.flag("transpose_x"), rank - 2),
                        side("y", c.call.flag("transpose_y"), rank - 1)};
  Part result = c.wanted();
  for (const Side& factor : sides) {
    if (factor.operand.rank() < 2 || factor.operand.count() == 0) return;
  }
  for (const Side& factor : sides) {
    if (factor.operand.constant == nullptr) continue;
    result.set(factor.result_axis, 0, c.result().shape[factor.result_axis]);
    for (int axis = 0, at = rank - factor.operand.rank(); at < rank - 2; ++axis, ++at) {
      if (factor.operand.shape[axis] != 1) result.set(at, 0, factor.operand.shape[axis]);
    }
  }
  c.compute(result);
  const auto read_of = [&](const Side& factor) {
    return project(result, factor.operand.shape)
        .set(factor.depth_axis, 0, factor.operand.shape[factor.depth_axis])
        .set(factor.line_axis, result.begin[factor.result_axis], result.end[factor.result_axis]);
  };
  for (const int i : {0, 1}) {
    const Side& factor = sides[i];
    const Side& other = sides[1 - i];
    if (factor.operand.constant != nullptr) continue;
    Need& need = c.need(factor.key, read_of(factor));
    // A mask as a factor, as in a weighted mean.
    if (factor.operand.data != nullptr || other.operand.data == nullptr || other.operand.constant != nullptr) continue;
    // Searching a far larger one, such as a cache that is still mostly zeros, costs more than it could save.
    if (other.operand.count() > 8 * factor.operand.count()) continue;
    const Part open = c.masks.part_without(other.operand, read_of(other), 0);
    if (open == read_of(other) || !c.finiteness.is_finite(factor.operand)) continue;
    need.real.clip(factor.depth_axis, open.begin[other.depth_axis], open.is_empty ? 0 : open.end[other.depth_axis]);
  }
}

// The op runs as written on an input that is shorter by whole strides. Near the new ends it gives wrong values, as it
// pads there, so the input keeps enough that those are not wanted.
void cut_conv(const Cutting& c) {
  const Shape& x = c.call.shape("x");
  const kernels::Convolution conv = ops::convolution_of(c.call, false);
  if (x.count() == 0 || ops::convolution_result(c.call, conv).shape != c.result().shape) return;
  const Part& wanted = c.wanted();
  Part read = Part::whole(x).set(0, wanted.begin[0], wanted.end[0]);
  Part result = Part::whole(c.result().shape).set(0, wanted.begin[0], wanted.end[0]);
  for (int axis = 2; axis < x.rank(); ++axis) {
    const auto& [input, output, taps, stride, dilation, pad] = conv.axes.at(axis + 3 - x.rank());
    const int64_t first = wanted.begin[axis] * stride - pad;
    const int64_t last = (wanted.end[axis] - 1) * stride - pad + (taps - 1) * dilation;
    if (first >= input || last < 0) continue;
    const int64_t before = std::max<int64_t>(first, 0) / stride;
    const int64_t after = std::min(std::max<int64_t>(input - 1 - last, 0) / stride, output - wanted.end[axis]);
    read.set(axis, before * stride, input - after * stride);
    result.set(axis, before, output - after);
  }
  c.compute(result);
  c.need("x", read);
  need_epilogue(c);
}

}  // namespace milrun::runtime
