// How attention skips padding. It computes only the wanted rows of the query, and keeps only the keys that the mask
// leaves open for those rows.
//
// A mask of -inf removes any finite key. A finite mask, such as -10000, removes a key only if no score outweighs it.
// By the Cauchy-Schwarz inequality, a score is at most the norm of its query times the norm of its key. The region rule
// bounds the norms of the dropped keys, and the step checks the inequality once it has its queries.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "core/buffer.h"
#include "core/thread_pool.h"
#include "kernels/matrix.h"
#include "ops/attention.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

constexpr double kInfiniteGap = std::numeric_limits<double>::infinity();

KeptKeys unmasked_in_row(const int32_t* row, int64_t length) {
  KeptKeys kept{.end = length, .gap = kInfiniteGap};
  while (kept.begin < kept.end && row[kept.begin] == 0) ++kept.begin;
  while (kept.begin < kept.end && row[kept.end - 1] == 0) --kept.end;
  return kept.begin < kept.end ? kept : KeptKeys{.end = length, .gap = kInfiniteGap};
}

KeptKeys unmasked_in_row(const float* row, int64_t length) {
  // Scores of trained models reach some hundreds, so a smaller gap could seldom be proved enough.
  constexpr float kLeastGap = 1000;
  // A score that is added to a large mask value is rounded by this share of it.
  constexpr double kRounding = 1e-6;
  const KeptKeys all{.end = length, .gap = kInfiniteGap};
  const kernels::UnmaskedSpan span = kernels::find_unmasked(row, length, kLeastGap);
  if (span.end - span.begin == length || span.begin >= span.end) return all;
  const double top = *std::max_element(row + span.begin, row + span.end);
  if (!std::isfinite(top)) return all;
  return {.begin = span.begin, .end = span.end, .gap = top - span.max_outside - kRounding * std::abs(top)};
}

/// The positions that any row of a mask leaves open, and the gap down to the others. A row that masks every position
/// alike leaves all of them open.
KeptKeys unmasked_in_rows(const TensorRef& mask) {
  const int64_t length = mask.shape.back();
  const Shape rows = mask.shape.slice(0, mask.rank() - 1);
  KeptKeys all{.begin = length, .gap = kInfiniteGap};
  // From both ends in turn, as a mask that leaves all open mostly shows that in its first and last rows.
  for (int64_t i = 0, count = rows.count(); i < count && all.end - all.begin < length; ++i) {
    const int64_t first = offset_of(unflatten(i % 2 == 0 ? i / 2 : count - 1 - i / 2, rows), mask.strides);
    const KeptKeys row =
        mask.is_float() ? unmasked_in_row(mask.floats() + first, length) : unmasked_in_row(mask.ints() + first, length);
    all = {
        .begin = std::min(all.begin, row.begin), .end = std::max(all.end, row.end), .gap = std::min(all.gap, row.gap)};
  }
  return all;
}

/// Whether each row gives some position a finite weight. Otherwise the softmax of that row is NaN.
bool leaves_a_key_in_each_row(const TensorRef& mask) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const int32_t masked_bits = mask.is_float() ? std::bit_cast<int32_t>(-kInfinity) : 0;
  bool leaves_a_key = true;
  for_each_row(mask, [&](const int32_t* row, int64_t count) {
    int32_t masked = 0;
    int32_t not_finite = 0;
    for (int64_t i = 0; i < count; ++i) {
      masked += static_cast<int32_t>(row[i] == masked_bits);
      not_finite += static_cast<int32_t>((row[i] & INT32_MAX) >= std::bit_cast<int32_t>(kInfinity));
    }
    leaves_a_key = leaves_a_key && masked < count && not_finite <= masked;
  });
  return leaves_a_key;
}

/// What `scores`, a box of [batch..., rows, positions], reads of the keys or the values.
Box kv_box(const Call& call, const KvParams& params, Box scores) {
  const Shape& stored = call.shape(params.tensor);
  const int last = scores.rank() - 1;
  if (!call.flag(params.is_transposed)) scores.set(last - 1, scores.begin[last], scores.end[last]);
  Box box = project(scores, stored);
  const int features = stored.rank() - (call.flag(params.is_transposed) ? 2 : 1);
  box.set(features, 0, stored[features]);
  for (int axis = 0; axis < stored.rank() - 2 && call.has(params.tiled); ++axis) box.set(axis, 0, stored[axis]);
  return box;
}

/// Whether every position is computed anyway, so that the kernel can see for itself which ones to skip.
bool has_every_position(const RegionQuery& query, const KvParams& params) {
  const Operand* state = query.call.optional(params.state);
  return state != nullptr ? query.analysis.wanted(*state).covers(state->shape)
                          : query.call.tensor(params.tensor).data != nullptr;
}

/// Bounds the norms of the dropped keys. Returns whether the mask is likely to outweigh their scores.
bool bound_dropped_keys(const RegionQuery& query, const Box& scores, KeptKeys& kept) {
  // What is assumed of keys that nothing bounds: the sum of their squares fits a float.
  constexpr double kLargestKeyNorm = 0x1p64;
  // Nothing is known of the queries yet, but few have a smaller norm.
  constexpr double kSmallQueryNorm = 4;
  const Call& call = query.call;
  const Operand& key = call.tensor("key");
  const Operand* state = call.optional("key_state");
  const bool is_transposed = call.flag("key_is_transposed");
  const int64_t features = call.shape("query").back();
  kept.can_measure_dropped = state != nullptr || key.data != nullptr;
  if (has_every_position(query, kKeyParams)) return true;
  double bound = kLargestKeyNorm;
  if (state == nullptr) {
    bound = query.analysis.max_norm({.tensor = &key,
                                     .box = kv_box(call, kKeyParams, scores),
                                     .axis = key.rank() - (is_transposed ? 2 : 1),
                                     .length = features});
  } else if (!is_transposed && features == state->shape.back()) {
    bound = query.analysis.max_norm_of_writes(*state);
  }
  kept.unmeasured_norm = bound < kLargestKeyNorm ? bound : kLargestKeyNorm;
  return kSmallQueryNorm * kept.unmeasured_norm * std::abs(attention_scale(call)) < kept.gap;
}

/// The bound of all that is indexed by key position, other than the mask.
Bound bound_of_key_terms(const Call& call, CallAnalysis& analysis) {
  Bound least = Bound::kFinite;
  for (const ParamName param :
       {ParamName("bias"), kKeyParams.tensor, kKeyParams.state, kValueParams.tensor, kValueParams.state}) {
    if (least != Bound::kNone && call.has(param)) least = std::min(least, analysis.bound(call.tensor(param)));
  }
  return least;
}

KeptKeys keys_to_keep(const RegionQuery& query, const Box& scores) {
  const int64_t positions = scores.end.back();
  const KeptKeys all{.end = positions, .gap = kInfiniteGap};
  const Operand* mask = query.call.optional("attn_mask");
  if (mask == nullptr || mask->data == nullptr || mask->rank() == 0 || mask->shape.back() != positions) return all;
  if (has_every_position(query, kKeyParams) && has_every_position(query, kValueParams)) return all;
  const Box rows = project(scores, mask->shape);
  KeptKeys kept = query.analysis.unmasked_keys.get({.operand = mask, .within = rows},
                                                   [&] { return unmasked_in_rows(view_of(*mask, rows)); });
  if (kept.end - kept.begin == positions || bound_of_key_terms(query.call, query.analysis) == Bound::kNone) return all;
  if (std::isinf(kept.gap)) return kept;
  // A proof that fails costs a second run, which a few keys do not repay.
  const bool drops_many = 8 * (kept.end - kept.begin) <= 7 * positions;
  return drops_many && query.analysis.may_bound_keys && bound_dropped_keys(query, scores, kept) ? kept : all;
}

/// As narrow_axis, for a tensor whose elements may be fp16.
void narrow_kv(kernels::KvTensor& kv, int axis, int64_t begin, int64_t end) {
  TensorRef& tensor = kv.tensor;
  tensor.data = static_cast<std::byte*>(tensor.data) + begin * tensor.strides[axis] * (kv.is_fp16 ? 2 : 4);
  tensor.shape[axis] = end - begin;
}

/// The largest Euclidean norm along the last axis; NaN if one is.
double max_row_norm(const kernels::Context& context, kernels::KvTensor kv) {
  constexpr int64_t kFloats = 4096;
  TensorRef& tensor = kv.tensor;
  const int axis = tensor.rank() - 2;
  for (int i = 0; i <= axis; ++i) {
    if (tensor.strides[i] == 0) tensor.shape[i] = 1;
  }
  const Shape batch = tensor.shape.slice(0, axis);
  const int64_t length = tensor.shape.back();
  const int64_t rows = tensor.shape[axis];
  const int64_t strip = ceil_div(kFloats, length);
  std::vector<double> squares(batch.count());
  const auto measure = [&](int64_t begin, int64_t end) {
    thread_local Buffer scratch;
    auto* floats = scratch.reserve_for<float>(strip * length);
    for (int64_t i = begin; i < end; ++i) {
      const int64_t offset = offset_of(unflatten(i, batch), tensor.strides);
      kernels::Matrix matrix{.row_stride = tensor.strides[axis], .k_stride = length == 1 ? 1 : tensor.strides.back()};
      if (kv.is_fp16) {
        matrix.fp16 = static_cast<const uint16_t*>(tensor.data) + offset;
      } else {
        matrix.data = tensor.floats() + offset;
      }
      for (int64_t first = 0; first < rows; first += strip) {
        const int64_t count = std::min(strip, rows - first);
        kernels::read_rows(matrix, {first, count}, {0, length}, floats, length);
        squares[i] = max_or_nan(squares[i], kernels::max_squared_norm(floats, count, length, length));
      }
    }
  };
  parallel_ranges(context.threads, batch.count(), ceil_div(4 * kernels::kStreamGrain, rows * length), measure);
  for (const double square : squares) squares[0] = max_or_nan(squares[0], square);
  return std::sqrt(squares[0]);
}

/// Whether every dropped key would get a weight of exactly zero.
bool mask_outweighs_scores(const kernels::Context& context, const kernels::Attention& attention,
                           const kernels::KvTensor& measured_keys, const KeptKeys& kept) {
  // exp(-104) is zero in fp32.
  constexpr double kUnderflow = 104;
  constexpr double kRounding = 1.05;
  const double key = max_row_norm(context, measured_keys);
  const double dropped_key = (kept.can_measure_dropped ? key : 0) + kept.unmeasured_norm;
  // The most by which a dropped key's score can exceed a kept one's, before the mask.
  double spread = max_row_norm(context, {attention.query}) * (key + dropped_key);
  if (attention.bias && attention.bias->strides.back() != 0) spread += 2 * max_row_norm(context, {*attention.bias});
  return kRounding * spread * std::abs(attention.scale) + kUnderflow < kept.gap;
}

bool attend_in_region(const Call& call, const StepRegion& region, const TensorRef& result) {
  bool is_proved = true;
  with_attention(call, result, [&](kernels::Attention& attention) {
    const std::span<const int32_t> perm = call.ints("perm");
    const int rows = result.rank() - 2;
    const auto narrow = [](std::optional<TensorRef>& tensor, int axis, int64_t begin, int64_t end) {
      if (tensor) narrow_axis(*tensor, axis, begin, end - begin);
    };
    for (int i = 0; i <= rows; ++i) {
      const int axis = perm.empty() ? i : perm[i];
      const int64_t begin = region.result.begin[i];
      const int64_t end = region.result.end[i];
      if (end - begin == result.shape[i]) continue;
      for (TensorRef* tensor : {&attention.query, &attention.out}) narrow_axis(*tensor, axis, begin, end - begin);
      narrow(attention.bias, axis, begin, end);
      narrow(attention.mask, axis, begin, end);
      if (axis == rows) continue;
      narrow_kv(attention.keys, axis, begin, end);
      narrow_kv(attention.values, axis, begin, end);
    }
    const KeptKeys& kept = region.keys;
    const kernels::KvTensor all_keys = attention.keys;
    narrow_kv(attention.keys, rows, kept.begin, kept.end);
    narrow_kv(attention.values, rows, kept.begin, kept.end);
    is_proved =
        std::isinf(kept.gap) ||
        mask_outweighs_scores(call.context(), attention, kept.can_measure_dropped ? all_keys : attention.keys, kept);
    narrow(attention.bias, rows + 1, kept.begin, kept.end);
    narrow(attention.mask, rows + 1, kept.begin, kept.end);
    if (is_proved) kernels::attend(call.context(), attention);
  });
  return is_proved;
}

}  // namespace

void attention_regions(const RegionQuery& query) {
  const Call& call = query.call;
  const Shape shape = scores_shape(call);
  const int last = shape.rank() - 1;
  if (shape.count() == 0 || call.shape("query").back() == 0 || group_of(call, kKeyParams) == 0 ||
      group_of(call, kValueParams) == 0) {
    return;
  }
  const bool shares_heads = call.has("key_tiled") || call.has("value_tiled");
  const std::span<const int32_t> perm = call.ints("perm");
  StepRegion& region = query.region;
  Box scores = Box::whole(shape);
  region.result = Box::whole(query.result().shape);
  for (int axis = 0; axis < last; ++axis) {
    const int at = perm.empty() ? axis : perm[axis];
    if (shares_heads && at < last - 1) continue;
    scores.set(at, query.wanted().begin[axis], query.wanted().end[axis]);
    region.result.set(axis, scores.begin[at], scores.end[at]);
  }
  const KeptKeys kept = region.keys = keys_to_keep(query, scores);
  const bool is_whole = scores.covers(shape) && kept.end - kept.begin == shape.back();
  region.kind = is_whole ? StepRegion::Kind::kWhole : StepRegion::Kind::kCustom;
  region.run = attend_in_region;

  const Shape& queries = call.shape("query");
  query.need("query", project(scores, queries).set(queries.rank() - 1, 0, queries.back()));
  // The proof reads the bias of the dropped keys too.
  if (call.has("bias")) query.need("bias", project(scores, call.shape("bias")));
  if (call.has("attn_mask")) query.need("attn_mask", project(scores, call.shape("attn_mask")));
  scores.set(last, kept.begin, kept.end);
  for (const KvParams& params : {kKeyParams, kValueParams}) query.need(params.tensor, kv_box(call, params, scores));
}

Bound attention_bound(const Call& call, CallAnalysis& analysis) {
  const Bound least = std::min(bound_of_key_terms(call, analysis), analysis.bound(call.tensor("query")));
  const Operand* mask = call.optional("attn_mask");
  if (mask == nullptr) return least;
  if (mask->data == nullptr) return mask->is_float() ? std::min(least, analysis.bound(*mask)) : Bound::kNone;
  const auto check = [&] { return leaves_a_key_in_each_row(*mask); };
  return analysis.masks_leave_a_key.get({.operand = mask}, check) ? least : Bound::kNone;
}

}  // namespace milrun::ops
