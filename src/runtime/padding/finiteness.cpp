#include "runtime/padding/finiteness.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "core/state_buffer.h"
#include "kernels/decode.h"
#include "ops/attention.h"
#include "runtime/padding/elementwise_step.h"

namespace milrun::runtime {
namespace {

using kernels::Opcode;

constexpr int32_t kMagnitudeBits = std::numeric_limits<int32_t>::max();
constexpr auto kInfinityBits = std::bit_cast<int32_t>(std::numeric_limits<float>::infinity());
constexpr auto kNoWeightBits = std::bit_cast<int32_t>(-std::numeric_limits<float>::infinity());
/// An input this large, as uninitialised padding may be, could overflow fp32 in a sum of squares.
constexpr auto kHugeInputBits = std::bit_cast<int32_t>(0x1p50F);

/// The bits of floats are ordered as integers, but for the order among negative ones. Integers vectorize.
Bound bound_of_bits(const int32_t* bits, int64_t count, int32_t limit = kInfinityBits) {
  int32_t least = 1;
  int32_t largest = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = std::min(least, bits[i]);
    largest = std::max(largest, bits[i] & kMagnitudeBits);
  }
  if (largest >= limit) return Bound::kNone;
  return least > 0 ? Bound::kPositive : least == 0 ? Bound::kNonNegative : Bound::kFinite;
}

Bound bound_of_stored(const Constant& constant, int64_t first, int64_t count) {
  constexpr int64_t kStrip = 1024;
  int32_t strip[kStrip];
  Bound bound = Bound::kPositive;
  for (const int64_t end = first + count; first < end; first += kStrip) {
    kernels::decode_floats(constant, first, std::min(kStrip, end - first), reinterpret_cast<float*>(strip));
    bound = std::min(bound, bound_of_bits(strip, std::min(kStrip, end - first)));
  }
  return bound;
}

/// Visits each distinct run of neighbouring elements along the last axis.
void for_each_row(TensorRef tensor, FunctionRef<void(const int32_t*, int64_t)> visit) {
  if (tensor.count() == 0) return;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.strides[axis] == 0) tensor.shape[axis] = 1;
  }
  const bool has_rows = tensor.rank() > 0 && tensor.has_dense_rows();
  const Shape rows = tensor.shape.slice(0, tensor.rank() - (has_rows ? 1 : 0));
  Shape index = Shape::filled(rows.rank(), 0);
  do {
    visit(tensor.ints() + offset_of(index, tensor.strides), has_rows ? tensor.shape.back() : 1);
  } while (next_index(index, rows));
}

/// Whether each row gives some position a finite weight. Otherwise the softmax of that row is NaN.
bool is_open_mask(const TensorRef& mask) {
  bool is_open = true;
  for_each_row(mask, [&](const int32_t* row, int64_t count) {
    const int32_t shut_bits = mask.is_float() ? kNoWeightBits : 0;
    int32_t shut = 0;
    int32_t infinite = 0;
    for (int64_t i = 0; i < count; ++i) {
      shut += static_cast<int32_t>(row[i] == shut_bits);
      infinite += static_cast<int32_t>((row[i] & kMagnitudeBits) >= kInfinityBits);
    }
    is_open = is_open && shut < count && infinite <= shut;
  });
  return is_open;
}

Bound bound_of_opcode(const kernels::Instruction& instruction, Bound a, Bound b, Bound c) {
  constexpr Bound kFinite = Bound::kFinite;
  const auto sum = [](Bound x, Bound y) {
    return std::min(x, y) >= Bound::kNonNegative ? std::max(x, y) : std::min(x, y);
  };
  const auto product = [&](Bound x, Bound y) {
    const bool is_square = instruction.operands[0] == instruction.operands[1] && x >= kFinite;
    return is_square ? Bound::kNonNegative : std::min({x, y, Bound::kNonNegative});
  };
  const auto larger = [](Bound x, Bound y) { return std::min(x, y) >= kFinite ? std::max(x, y) : Bound::kNone; };
  // clang-format off
  switch (instruction.opcode) {
    case Opcode::kCopy: case Opcode::kSign: case Opcode::kCeil:
      return a;
    case Opcode::kFloor: case Opcode::kRound: case Opcode::kRoundToFp16: case Opcode::kTanh: case Opcode::kErf:
    case Opcode::kAtan: case Opcode::kSilu: case Opcode::kGelu: case Opcode::kGeluTanh:
      return std::min(a, Bound::kNonNegative);
    case Opcode::kSin: case Opcode::kCos:
      return std::min(a, kFinite);
    case Opcode::kSub: case Opcode::kLeakyRelu: case Opcode::kElu:
      return std::min({a, b, kFinite});
    case Opcode::kSigmoid: case Opcode::kSoftplus:
      return a >= kFinite ? Bound::kNonNegative : a;
    case Opcode::kSqrt:
      return a >= Bound::kNonNegative ? a : Bound::kNone;
    case Opcode::kLog:
      return a == Bound::kPositive ? kFinite : Bound::kNone;
    case Opcode::kDiv:
      return b == Bound::kPositive ? std::min(a, Bound::kNonNegative) : Bound::kNone;
    case Opcode::kAdd:
      return sum(a, b);
    case Opcode::kMul:
      return product(a, b);
    case Opcode::kMulAdd:
      return sum(product(a, b), c);
    case Opcode::kMin:
      return std::min(a, b);
    case Opcode::kMax:
      return larger(a, b);
    case Opcode::kClamp:
      return std::min(larger(a, b), c);
    case Opcode::kSelect:
      return std::min(b, c);
    case Opcode::kToFloat:
      return kFinite;
    default:
      return Bound::kNone;
  }
  // clang-format on
}

Bound bound_of_elementwise(const ElementwiseStep& kernel, FunctionRef<Bound(size_t slot)> bound_of_input) {
  std::array<Bound, kernels::kMaxInstructions + 1> bounds{};
  for (size_t i = 0; i < kernel.instructions.size(); ++i) {
    const kernels::Instruction& instruction = kernel.instructions[i];
    const auto operand = [&](int at) {
      return at < arity(instruction.opcode) ? bounds[instruction.operands[at]] : Bound::kNone;
    };
    const auto clears_sign = [&](const kernels::Instruction& other) {
      return other.opcode == Opcode::kConstant && other.value == kMagnitudeBits;
    };
    if (instruction.opcode == Opcode::kInput) {
      bounds[i] = bound_of_input(kernel.inputs[instruction.value].slot);
    } else if (instruction.opcode == Opcode::kConstant) {
      const auto bits = std::bit_cast<int32_t>(instruction.value);
      bounds[i] = bound_of_bits(&bits, 1);
    } else if (instruction.opcode == Opcode::kAnd && clears_sign(kernel.instructions[instruction.operands[1]])) {
      bounds[i] = operand(0) == Bound::kFinite ? Bound::kNonNegative : operand(0);
    } else {
      bounds[i] = bound_of_opcode(instruction, operand(0), operand(1), operand(2));
    }
  }
  return bounds[kernel.instructions.size() - 1];
}

/// The best that an op which is not element-wise can promise. Its result is no better than its operands either.
Bound best_bound(const Step& step, const ops::Call& call) {
  const std::string& kind = step.op->kind;
  if (kind.ends_with("_norm") && !kind.starts_with("reduce_"))
    return kind != "local_response_norm" && call.number("epsilon", 1) > 0 ? Bound::kFinite : Bound::kNone;
  if (step.binding.def->view != nullptr || kind.starts_with("gather") ||
      is_one_of(*step.op, {"concat", "reduce_max", "reduce_mean", "reduce_min", "stack", "tile"}))
    return Bound::kPositive;
  // clang-format off
  const bool keeps_finite = step.op->outputs.empty() || step.op->find_arg("weight") != nullptr ||
      kind.starts_with("read_state") || kind.starts_with("resize") || kind.starts_with("upsample") ||
      is_one_of(*step.op, {"avg_pool", "band_part", "cumsum", "decode", "depth_to_space", "einsum", "fill", "fill_like",
                      "gru", "lstm", "matmul", "max_pool", "one_hot", "pad", "pixel_shuffle", "pixel_unshuffle",
                      "range_1d", "reduce_l1_norm", "reduce_l2_norm", "reduce_sum_square", "relative_shift", "rotary",
                      "slice_update", "softmax", "space_to_depth", "topk"});
  // clang-format on
  return kind == "reduce_sum" ? Bound::kNonNegative : keeps_finite ? Bound::kFinite : Bound::kNone;
}

struct StoredBound {
  Bound bound;
};

}  // namespace

void Finiteness::start(size_t steps) { steps_left_ = steps; }

bool Finiteness::is_finite(const ops::Operand& operand) {
  if (steps_left_ > 0) {
    bounds_.assign(outline_.producers.size(), std::nullopt);
    is_open_mask_.assign(bounds_.size(), std::nullopt);
  }
  for (size_t position = 0, end = std::exchange(steps_left_, 0); position < end; ++position) {
    if (outline_.entries[position].is_early) continue;
    const Step& step = outline_.plan.body.steps[position];
    const Bound bound = bound_of_results(step);
    for (const ir::ValueId id : step.op->outputs) bounds_[id] = table_[id].is_float() ? bound : Bound::kFinite;
    if (step.op->outputs.empty()) bounds_[step.binding.operands[0]] = bound;
  }
  return bound_of(id_of(operand)) >= Bound::kFinite;
}

Bound Finiteness::bound_of(ir::ValueId id) {
  std::optional<Bound>& bound = bounds_[id];
  if (bound) return *bound;
  const ops::Operand& operand = table_[id];
  if (!operand.is_float()) return bound.emplace(Bound::kFinite);
  if (operand.state != nullptr) return bound.emplace(operand.state->is_finite() ? Bound::kFinite : Bound::kNone);
  if (const Constant* constant = operand.constant) {
    const auto measure = [&] { return StoredBound{bound_of_stored(*constant, 0, constant->shape.count())}; };
    return bound.emplace(constant->derived.get<StoredBound>(measure).bound);
  }
  const int32_t limit = outline_.producers[id] < 0 ? kHugeInputBits : kInfinityBits;
  if (operand.is_dense()) return bound.emplace(bound_of_bits(operand.ints(), operand.count(), limit));
  Bound least = Bound::kPositive;
  for_each_row(operand,
               [&](const int32_t* row, int64_t count) { least = std::min(least, bound_of_bits(row, count, limit)); });
  return bound.emplace(least);
}

Bound Finiteness::least_bound(const Step& step) {
  const bool multiplies = is_one_of(*step.op, {"gru", "lstm", "matmul"});
  const ir::ValueId weight = step.op->arg("weight");
  Bound least = Bound::kPositive;
  for_each_element_read(step, [&](size_t slot) {
    const ir::ValueId id = step.binding.operands[slot];
    const ops::Operand& operand = table_[id];
    // A weight that is not finite reaches the rows that are computed too.
    if (operand.constant != nullptr && (multiplies || id == weight)) return;
    if (operand.is_float() || slot == 0) least = std::min(least, bound_of(id));
  });
  return least;
}

Bound Finiteness::bound_of_results(const Step& step) {
  const auto is_float_value = [&](ir::ValueId id) { return table_[id].is_float(); };
  if (step.is_shape_only || (!step.op->outputs.empty() && std::ranges::none_of(step.op->outputs, is_float_value)))
    return Bound::kFinite;
  Bound bound = Bound::kNone;
  const auto of_slot = [&](size_t slot) { return bound_of(step.binding.operands[slot]); };
  if (with_elementwise_step(step, table_,
                            [&](const ElementwiseStep& kernel) { bound = bound_of_elementwise(kernel, of_slot); }))
    return bound;
  const ops::Call call(step.binding, table_, {});
  if (step.op->kind.ends_with("attention")) return bound_of_attention(call);
  if (step.op->kind == "gather" && call.tensor("x").constant != nullptr) return bound_of_lookup(call);
  return std::min(best_bound(step, call), least_bound(step));
}

Bound Finiteness::bound_of_attention(const ops::Call& call) {
  Bound least = Bound::kFinite;
  for (const ops::Key key : {ops::Key("query"), ops::Key("bias"), ops::kKeys.tensor, ops::kKeys.state,
                             ops::kValues.tensor, ops::kValues.state}) {
    if (const ops::Operand* operand = call.optional(key)) least = std::min(least, bound_of(id_of(*operand)));
  }
  const ops::Operand* mask = call.optional("attn_mask");
  if (mask == nullptr) return least;
  if (mask->data == nullptr) return mask->is_float() ? std::min(least, bound_of(id_of(*mask))) : Bound::kNone;
  std::optional<bool>& is_open = is_open_mask_[id_of(*mask)];
  if (!is_open) is_open = is_open_mask(*mask);
  return *is_open ? least : Bound::kNone;
}

/// An embedding table is far larger than the rows that a call reads.
Bound Finiteness::bound_of_lookup(const ops::Call& call) {
  const ops::Operand& table = call.tensor("x");
  const ops::Operand& indices = call.tensor("indices");
  if (indices.data == nullptr || table.count() == 0 || call.axis("axis", table.rank(), 0) != 0 ||
      indices.count() >= table.shape[0])
    return bound_of(id_of(table));
  const int64_t width = table.count() / table.shape[0];
  Bound least = Bound::kPositive;
  int64_t previous = -1;
  for (const int64_t index : call.ints(indices)) {
    const int64_t row = index < 0 ? index + table.shape[0] : index;
    if (row < 0 || row >= table.shape[0]) continue;
    if (std::exchange(previous, row) != row)
      least = std::min(least, bound_of_stored(*table.constant, row * width, width));
  }
  return least;
}

}  // namespace milrun::runtime
