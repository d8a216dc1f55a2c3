// A state's slots that neither a later step nor the caller reads keep their old contents, or become zeros.
#include "ops/slice.h"
#include "runtime/padding/finiteness.h"
#include "runtime/padding/mask_reader.h"
#include "runtime/padding/rules.h"

namespace milrun::runtime {
namespace {

Part& state_part(const Cutting& c) { return c.parts[c.id(c.call.tensor("input"))]; }

}  // namespace

void cut_read_state(const Cutting& c) { state_part(c).join(c.wanted()); }

void cut_write_state(const Cutting& c) {
  const Part read = std::exchange(state_part(c), {});
  c.cut.kind = read.is_empty ? Cut::Kind::kNothing : Cut::Kind::kPart;
  c.need("data", Part::whole(c.call.shape("data")), read);
}

void cut_write_state_slice(const Cutting& c) {
  const TensorType& state = c.call.type("input");
  const Part& read = state_part(c);
  if (read.covers(state.shape)) return;
  const TensorRef whole = TensorRef::dense(state.dtype, state.shape, nullptr);
  const TensorRef target = ops::update_target(c.call, whole);
  const Part given = Part::whole(target.shape);
  const Part written = source_of(given, target, state.shape);
  Part shared = written;
  shared.intersect(read);
  if (shared.is_empty) {
    c.cut.kind = Cut::Kind::kNothing;
    return;
  }
  Part real = given;
  for (int axis = 0; axis < target.rank(); ++axis) {
    for (int at = 0; at < whole.rank(); ++at) {
      const bool is_same_axis = target.shape[axis] > 1 && target.strides[axis] == whole.strides[at] &&
                                written.end[at] - written.begin[at] == target.shape[axis];
      if (is_same_axis) real.set(axis, shared.begin[at] - written.begin[at], shared.end[at] - written.begin[at]);
    }
  }
  c.cut.kind = Cut::Kind::kPart;
  c.need("update", given, real);
}

void cut_scale_state_rows(const Cutting& c) {
  const Shape& factors = c.call.shape("factors");
  // Only factors that differ by slot alone, so that this skips the same slots as add_to_state_slots does.
  if (factors[factors.rank() - 2] != factors.count()) return;
  c.cut.kind = Cut::Kind::kPart;
  c.need("factors", Part::whole(factors), project(state_part(c), factors)).filler = 1;
}

void cut_add_to_state_slots(const Cutting& c) {
  const ops::Operand& weights = c.call.tensor("weights");
  const Part& read = state_part(c);
  if (weights.data == nullptr || !c.finiteness.is_finite(c.call.tensor("values"))) return;
  const int axis = c.call.ints("perm")[0];
  const Part open = c.masks.part_without(
      weights, Part::whole(weights.shape).set(1, read.begin[axis], read.is_empty ? 0 : read.end[axis]), 0);
  c.cut.kind = open.is_empty ? Cut::Kind::kNothing : Cut::Kind::kPart;
  c.need("weights", Part(open).set(1, 0, weights.shape[1]), open);
  c.need("values", Part(open).set(1, 0, c.call.shape("values")[1]));
}

}  // namespace milrun::runtime
