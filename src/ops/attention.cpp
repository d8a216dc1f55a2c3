// scaled_dot_product_attention, and the op that passes make of it and of attention that is spelled out.
#include "ops/attention.h"

#include <cmath>
#include <limits>

#include "core/buffer.h"
#include "kernels/convert.h"
#include "ops/moves.h"
#include "ops/state.h"

namespace milrun::ops {
namespace {

Shape swap_last_two(Shape dims, bool swap) {
  if (swap) std::swap(dims[dims.rank() - 2], dims.back());
  return dims;
}

Shape batch_of(const Shape& shape) { return shape.slice(0, std::max(shape.rank() - 2, 0)); }

/// [batch..., positions, features]
Shape kv_shape(const Call& call, const KvParams& params) {
  const Shape& shape =
      shape_of_rank(call, call.has(params.reshaped) ? params.reshaped : params.tensor, 2, Shape::kMaxRank);
  return swap_last_two(shape, call.flag(params.is_transposed));
}

float element_of(const kernels::KvTensor& kv, const Shape& index) {
  float element = 0;
  kernels::widen(kv.is_fp16 ? DType::kFp16 : DType::kFp32, kv.tensor.data, offset_of(index, kv.tensor.strides), 1,
                 &element);
  return element;
}

/// Writes out a tiling that the kernel cannot follow.
TensorRef write_out(const Call& call, const KvParams& params, const kernels::KvTensor& kv, Buffer& buffer) {
  const Shape& tiled = call.shape(params.tiled);
  auto* out = buffer.reserve_for<float>(tiled.count());
  for (int64_t i = 0; i < tiled.count(); ++i) {
    Shape index = unflatten(i, tiled);
    index.erase(2);
    for (int axis = 0; axis < index.rank(); ++axis) index[axis] %= kv.tensor.shape[axis];
    out[i] = element_of(kv, index);
  }
  return TensorRef::dense(DType::kFp32, call.shape(params.reshaped), out);
}

kernels::KvTensor kv_of(const Call& call, const KvParams& params, Shape batch, int64_t group, Buffer& spare) {
  kernels::KvTensor kv{call.tensor(params.tensor)};
  TensorRef& tensor = kv.tensor;
  if (const Operand* state = call.optional(params.state)) {
    kv.is_fp16 = state->dtype == DType::kFp16;
    kv.is_known_finite = state->state->is_finite();
    tensor.data = const_cast<std::byte*>(state->state->data()) + stored_bytes(state->dtype, window_start(tensor));
  }
  if (group_of(call, params) != group) kv = {write_out(call, params, kv, spare)};
  tensor.strides.back() = 1;
  const Shape matrix =
      swap_last_two(tensor.shape, call.flag(params.is_transposed)).slice(tensor.rank() - 2, tensor.rank());
  const Shape strides =
      swap_last_two(tensor.strides, call.flag(params.is_transposed)).slice(tensor.rank() - 2, tensor.rank());
  if (group > 1) batch.back() /= group;
  tensor.shape = batch_of(tensor.shape);
  tensor = tensor.broadcast_to(batch);
  tensor.shape.append(matrix);
  tensor.strides.append(strides);
  return kv;
}

/// An addend can broadcast the scores of a single key to many positions.
void repeat_single_key(kernels::KvTensor& keys, int64_t positions, Buffer& buffer) {
  TensorRef& tensor = keys.tensor;
  const int axis = tensor.rank() - 2;
  if (tensor.shape[axis] == positions) return;
  auto* out = buffer.reserve_for<float>(tensor.count());
  for (int64_t i = 0; i < tensor.count(); ++i) out[i] = element_of(keys, unflatten(i, tensor.shape));
  keys = {TensorRef::dense(DType::kFp32, tensor.shape, out)};
  tensor.shape[axis] = positions;
  tensor.strides[axis] = 0;
}

Types infer_attention(const Call& call) {
  Shape shape = scores_shape(call);
  shape.back() = kv_shape(call, kValueParams).back();
  if (call.has("perm"))
    shape =
        permuted(TensorRef::dense(DType::kFp32, shape, nullptr), Shape::of(ints_of(call, "perm", shape.rank()))).shape;
  return {{call.type("query").dtype, shape}};
}

/// A mask of booleans says which positions count.
TensorRef additive(const TensorRef& mask, Buffer& buffer) {
  if (mask.is_float()) return mask;
  auto* out = buffer.reserve_for<float>(mask.count());
  const int64_t length = mask.rank() > 0 ? mask.shape.back() : 1;
  const Shape rows = mask.shape.slice(0, std::max(mask.rank() - 1, 0));
  for (int64_t first = 0; first < mask.count(); first += length) {
    const int32_t* row = mask.ints() + offset_of(unflatten(first / length, rows), mask.strides);
    for (int64_t i = 0; i < length; ++i) out[first + i] = row[i] != 0 ? 0 : -std::numeric_limits<float>::infinity();
  }
  return TensorRef::dense(DType::kFp32, mask.shape, out);
}

void run_attention(const Call& call, Outputs out) {
  with_attention(call, out[0],
                 [&](const kernels::Attention& attention) { kernels::attend(call.context(), attention); });
}

/// Each score takes a dot product with a key, and then weighs a value.
double attention_flops(const Call& call, Operands results) {
  const auto features = static_cast<double>(call.shape("query").back() + results[0].shape.back());
  return 2 * features * static_cast<double>(scores_shape(call).count());
}

constexpr Param kAttentionParams[] = {{"query", kFloat | kStrided},
                                      {"key", kFloat | kStrided},
                                      {"value", kFloat | kStrided},
                                      {"attn_mask", kFloat | kBool | kStrided | kOptional | kMask | kMayMask},
                                      // The rest are for the fused op alone.
                                      {"bias", kFloat | kStrided | kOptional},
                                      {"scale", kFloat | kOptional},
                                      {"mask_fills", kBool | kOptional},
                                      {"perm", kInt | kOptional},
                                      {kKeyParams.is_transposed, kBool | kOptional},
                                      {kValueParams.is_transposed, kBool | kOptional},
                                      {kKeyParams.state, kState | kOptional},
                                      {kValueParams.state, kState | kOptional},
                                      {kKeyParams.tiled, kFloat | kShapeOnly | kOptional},
                                      {kValueParams.tiled, kFloat | kShapeOnly | kOptional},
                                      {kKeyParams.reshaped, kFloat | kShapeOnly | kOptional},
                                      {kValueParams.reshaped, kFloat | kShapeOnly | kOptional}};

}  // namespace

int64_t group_of(const Call& call, const KvParams& params) {
  if (!call.has(params.tiled)) return 1;
  const Shape& stored = call.shape(params.tensor);
  const int64_t group = call.shape(params.tiled)[2];
  const bool repeats_heads = call.shape(params.tiled) == Shape{stored[0], stored[1], group, stored[2], stored[3]} &&
                             call.shape(params.reshaped) == Shape{stored[0], stored[1] * group, stored[2], stored[3]};
  return repeats_heads ? group : 0;
}

Shape scores_shape(const Call& call) {
  const Shape& query = shape_of_rank(call, "query", 2, Shape::kMaxRank);
  const Shape keys = kv_shape(call, kKeyParams);
  const Shape values = kv_shape(call, kValueParams);
  const int64_t positions = keys[keys.rank() - 2];
  if (query.back() != keys.back()) fail("the query {} and the key {} differ in their last dimension", query, keys);
  Shape scores = broadcast(broadcast(batch_of(query), batch_of(keys)), batch_of(values))
                     .append(Shape{query[query.rank() - 2], positions});
  for (const Operand* addend : {call.optional("bias"), call.optional("attn_mask")}) {
    if (addend != nullptr) scores = broadcast(scores, addend->shape);
  }
  if (values[values.rank() - 2] != scores.back())
    fail("the key {}, the value {} and the scores {} differ in their number of positions", keys, values, scores);
  return scores;
}

double attention_scale(const Call& call) {
  return call.has("scale") ? call.number("scale") : 1 / std::sqrt(call.shape("query").back());
}

void with_attention(const Call& call, const TensorRef& result, FunctionRef<void(kernels::Attention&)> use) {
  const Shape scores = scores_shape(call);
  const Shape batch = batch_of(scores);
  Shape query_shape = scores;
  query_shape.back() = call.shape("query").back();
  kernels::Attention attention{call.tensor("query").broadcast_to(query_shape)};
  const int64_t group = group_of(call, kKeyParams);
  attention.group = group > 0 && group == group_of(call, kValueParams) ? group : 1;
  Buffer spares[4];
  attention.keys = kv_of(call, kKeyParams, batch, attention.group, spares[0]);
  repeat_single_key(attention.keys, scores.back(), spares[3]);
  attention.values = kv_of(call, kValueParams, batch, attention.group, spares[1]);
  attention.scale = static_cast<float>(attention_scale(call));
  if (call.has("bias")) attention.bias = call.tensor("bias").broadcast_to(scores);
  if (call.has("attn_mask")) attention.mask = additive(call.tensor("attn_mask"), spares[2]).broadcast_to(scores);
  attention.mask_fills = call.flag("mask_fills");
  attention.out = result;
  const std::span<const int32_t> perm = call.ints("perm");
  for (int axis = 0; axis < std::ssize(perm); ++axis) {
    attention.out.shape[perm[axis]] = result.shape[axis];
    attention.out.strides[perm[axis]] = result.strides[axis];
  }
  use(attention);
}

Family attention_ops() {
  static constexpr Properties kProperties = {
      .traits = kAttention | kCostly, .flops = attention_flops, .regions = attention_regions, .bound = attention_bound};
  static constexpr OpDef kDefs[] = {
      {.name = "scaled_dot_product_attention",
       .params = {kAttentionParams, 4},
       .properties = kProperties,
       .since = 18,
       .infer = infer_attention,
       .run = run_attention},
      // transpose(softmax((query * key' + bias) * scale + attn_mask) * value, perm), where perm keeps the last axis.
      {.name = "attention",
       .params = kAttentionParams,
       .properties = kProperties,
       .since = kInternalOp,
       .infer = infer_attention,
       .run = run_attention}};
  return kDefs;
}

}  // namespace milrun::ops
