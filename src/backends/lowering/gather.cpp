// The gathers, and `decode`, which gathers a whole weight.
#include "backends/lowering/rules.h"
#include "ops/moves.h"

namespace milrun::backends {
namespace {

/// `x` is seen as [blocks, the indexed axes, a slice].
struct Picking {
  GatherKind kind;
  int first_axis = 0;
  int coordinates = 0;
  int64_t picks = 1;
  int64_t sharing_blocks = 1;
};

void launch_gather(StepBuilder& builder, const ops::Call& call, const Picking& picking, const ops::Operand& result) {
  const ops::Operand& x = call.tensor("x");
  Launcher<GatherParams> launch(builder, KernelName::kGather);
  GatherParams& params = launch.params;
  if (x.constant != nullptr) {
    launch.read(params.x, builder.weight(*x.constant));
  } else {
    launch.read(params.x, builder.operand(x));
  }
  launch.write(params.result, builder.result(result));
  params.count = result.count();
  launch.set(Setting::kMode, picking.kind);
  if (picking.kind != GatherKind::kEverything) {
    launch.read(params.indices, builder.operand(call.tensor("indices")));
    // The kernel claims the record atomically, so launches need no barrier for it.
    launch.read(params.fault, builder.fault());
    params.step = builder.step();
    params.wraps = ops::IndexRule(call).wraps() ? 1 : 0;
    params.slice_size = divisor_of(x.shape.count(picking.first_axis + picking.coordinates, x.rank()));
    params.picks = divisor_of(picking.picks);
    params.sharing_blocks = divisor_of(picking.sharing_blocks);
    params.coordinates = picking.coordinates;
    for (int i = 0; i < picking.coordinates; ++i) params.sizes[i] = static_cast<int>(x.shape[picking.first_axis + i]);
  }
  launch.finish_each(params.count, picking.coordinates + 1);
}

void lower_decode(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  launch_gather(builder, call, {.kind = GatherKind::kEverything}, results[0]);
}

void lower_gather(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const Shape& x = call.shape("x");
  const Shape& indices = call.shape("indices");
  const int axis = call.axis("axis", x.rank());
  const auto batch = static_cast<int>(call.integer("batch_dims"));
  launch_gather(builder, call,
                {.kind = GatherKind::kSlices,
                 .first_axis = axis,
                 .coordinates = 1,
                 .picks = indices.count(batch, indices.rank()),
                 .sharing_blocks = x.count(batch, axis)},
                results[0]);
}

void lower_gather_along_axis(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const int axis = call.axis("axis", call.shape("x").rank());
  launch_gather(builder, call,
                {.kind = GatherKind::kElements, .first_axis = axis, .coordinates = 1, .picks = results[0].shape[axis]},
                results[0]);
}

void lower_gather_nd(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  const Shape& indices = call.shape("indices");
  const auto batch = static_cast<int>(call.integer("batch_dims"));
  launch_gather(builder, call,
                {.kind = GatherKind::kSlices,
                 .first_axis = batch,
                 .coordinates = static_cast<int>(indices.back()),
                 .picks = indices.count(batch, indices.rank() - 1)},
                results[0]);
}

}  // namespace

std::span<const Rule> gather_rules() {
  static constexpr Rule kRules[] = {{"decode", lower_decode},
                                    {"gather", lower_gather},
                                    {"gather_along_axis", lower_gather_along_axis},
                                    {"gather_nd", lower_gather_nd}};
  return kRules;
}

}  // namespace milrun::backends
