// The ops that read and write a state in the device's memory. None of them declines, since the CPU has no current copy.
#include "ops/state.h"

#include "backends/lowering/elementwise.h"
#include "backends/lowering/layer.h"
#include "backends/lowering/rules.h"
#include "ops/moves.h"
#include "ops/slice.h"

namespace milrun::backends {
namespace {

void lower_read_state(StepBuilder& builder, const ops::Call& call, ops::Operands results) {
  TensorRef source = builder.state(call.tensor("input"));
  if (const ops::Operand* window = call.optional("window"))
    source = {*window, window->strides, ops::advanced(source.data, ops::window_start(*window))};
  launch_copy(builder, source, builder.result(results[0]));
}

/// The whole state, which the step is noted to change.
TensorRef changed_state(StepBuilder& builder, const ops::Call& call) {
  const TensorRef state = builder.state(call.tensor("input"));
  builder.will_write(state);
  return state;
}

void lower_write_state(StepBuilder& builder, const ops::Call& call, ops::Operands /*results*/) {
  const TensorRef data = builder.operand(call.tensor("data"));
  launch_copy(builder, data, changed_state(builder, call));
}

void lower_write_state_slice(StepBuilder& builder, const ops::Call& call, ops::Operands /*results*/) {
  const TensorRef target = ops::update_target(call, builder.state(call.tensor("input")));
  if (target.count() == 0) return;
  builder.will_write(target);
  launch_copy(builder, builder.operand(call.tensor("update")), target);
}

void lower_scale_state_rows(StepBuilder& builder, const ops::Call& call, ops::Operands /*results*/) {
  const TensorRef state = changed_state(builder, call);
  launch_opcode(builder, kernels::Opcode::kMul, {state, builder.operand(call.tensor("factors"))}, state);
}

void lower_add_to_state_slots(StepBuilder& builder, const ops::Call& call, ops::Operands /*results*/) {
  if (call.tensor("weights").count() == 0) return;
  const TensorRef slots = ops::permuted(changed_state(builder, call), Shape::of(call.ints("perm")));
  const TensorRef weights = builder.operand(call.tensor("weights"));
  const TensorRef values = builder.operand(call.tensor("values"));
  if (weights.shape[0] == 1) {
    Shape one_each = Shape::filled(slots.rank(), 1);
    one_each[0] = slots.shape[0];
    launch_opcode(builder, kernels::Opcode::kMulAdd,
                  {TensorRef::dense(weights.dtype, one_each, weights.data),
                   TensorRef::dense(values.dtype, slots.shape.slice(1, slots.rank()), values.data), slots},
                  slots);
    return;
  }
  const TensorRef addend = builder.scratch({weights.shape[1], values.shape[1]});
  launch_matmul(builder,
                {.a = ops::permuted(weights, {1, 0}), .b = ops::permuted(values, {1, 0}), .end = {.result = addend}});
  launch_opcode(builder, kernels::Opcode::kAdd, {slots, TensorRef::dense(addend.dtype, slots.shape, addend.data)},
                slots);
}

}  // namespace

std::span<const Rule> state_rules() {
  static constexpr Rule kRules[] = {{"add_to_state_slots", lower_add_to_state_slots},
                                    {"read_state", lower_read_state},
                                    {"read_state_window", lower_read_state},
                                    {"scale_state_rows", lower_scale_state_rows},
                                    {"write_state", lower_write_state},
                                    {.op = "write_state_slice", .lower = lower_write_state_slice, .only_moves = true}};
  return kRules;
}

}  // namespace milrun::backends
