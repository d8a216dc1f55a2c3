// Attention is cut by rows of the query, and keeps the keys that the mask leaves open for those rows.
#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/attention.h"
#include "runtime/padding/finiteness.h"
#include "runtime/padding/key_bounds.h"
#include "runtime/padding/mask_reader.h"
#include "runtime/padding/rules.h"

namespace milrun::runtime {
namespace {

/// What `scores`, a part of [batch..., rows, positions], reads of the keys or the values.
Part memory_part(const Cutting& c, const ops::MemoryKeys& keys, Part scores) {
  const Shape& stored = c.call.shape(keys.tensor);
  const int last = scores.rank() - 1;
  if (!c.call.flag(keys.is_transposed)) scores.set(last - 1, scores.begin[last], scores.end[last]);
  Part part = project(scores, stored);
  const int features = stored.rank() - (c.call.flag(keys.is_transposed) ? 2 : 1);
  part.set(features, 0, stored[features]);
  for (int axis = 0; axis < stored.rank() - 2 && c.call.has(keys.tiled); ++axis) part.set(axis, 0, stored[axis]);
  return part;
}

/// Whether every position is worked out anyway, so that the kernel can see for itself which ones to skip.
bool is_complete(const Cutting& c, const ops::MemoryKeys& keys) {
  const ops::Operand* state = c.call.optional(keys.state);
  return state != nullptr ? c.parts[c.id(*state)].covers(state->shape) : c.call.tensor(keys.tensor).data != nullptr;
}

/// Works out how long the dropped keys can be. Returns whether the mask is likely to outweigh their scores.
bool bound_dropped_keys(const Cutting& c, const Part& scores, KeptKeys& kept) {
  // What is assumed of keys that nothing bounds: the sum of their squares fits a float.
  constexpr double kLongestKey = 0x1p64;
  // Nothing is known of the queries yet, but few are shorter.
  constexpr double kShortQuery = 4;
  const ops::Operand& key = c.call.tensor("key");
  const ops::Operand* state = c.call.optional("key_state");
  const bool is_transposed = c.call.flag("key_is_transposed");
  const int64_t features = c.call.shape("query").back();
  kept.has_dropped = state != nullptr || key.data != nullptr;
  if (is_complete(c, ops::kKeys)) return true;
  double bound = kLongestKey;
  if (state == nullptr) {
    bound = c.bounds->of_lines(c.id(key), memory_part(c, ops::kKeys, scores), key.rank() - (is_transposed ? 2 : 1),
                               features);
  } else if (!is_transposed && features == state->shape.back()) {
    bound = c.bounds->of_skipped_writes(c.id(*state), c.position);
  }
  kept.unseen_length = bound < kLongestKey ? bound : kLongestKey;
  return kShortQuery * kept.unseen_length * std::abs(ops::attention_scale(c.call)) < kept.gap;
}

bool has_finite_terms(const Cutting& c) {
  const ops::Key keys[] = {"bias", ops::kKeys.tensor, ops::kKeys.state, ops::kValues.tensor, ops::kValues.state};
  return std::ranges::all_of(
      keys, [&](ops::Key key) { return !c.call.has(key) || c.finiteness.is_finite(c.call.tensor(key)); });
}

KeptKeys kept_keys(const Cutting& c, const Part& scores) {
  const int64_t positions = scores.end.back();
  const KeptKeys all{0, positions, std::numeric_limits<double>::infinity()};
  const ops::Operand* mask = c.call.optional("attn_mask");
  if (mask == nullptr || mask->data == nullptr || mask->rank() == 0 || mask->shape.back() != positions) return all;
  if (is_complete(c, ops::kKeys) && is_complete(c, ops::kValues)) return all;
  KeptKeys kept = c.masks.open_keys(*mask, project(scores, mask->shape));
  if (kept.end - kept.begin == positions || !has_finite_terms(c)) return all;
  if (std::isinf(kept.gap)) return kept;
  // A proof that fails costs a second run, which a few keys do not repay.
  const bool drops_many = 8 * (kept.end - kept.begin) <= 7 * positions;
  return drops_many && c.bounds != nullptr && bound_dropped_keys(c, scores, kept) ? kept : all;
}

}  // namespace

void cut_attention(const Cutting& c) {
  const Shape shape = ops::scores_shape(c.call);
  const int last = shape.rank() - 1;
  if (shape.count() == 0 || c.call.shape("query").back() == 0 || ops::group_of(c.call, ops::kKeys) == 0 ||
      ops::group_of(c.call, ops::kValues) == 0) {
    return;
  }
  const bool shares_heads = c.call.has("key_tiled") || c.call.has("value_tiled");
  const std::span<const int32_t> perm = c.call.ints("perm");
  Part scores = Part::whole(shape);
  c.cut.result = Part::whole(c.result().shape);
  for (int axis = 0; axis < last; ++axis) {
    const int at = perm.empty() ? axis : perm[axis];
    if (shares_heads && at < last - 1) continue;
    scores.set(at, c.wanted().begin[axis], c.wanted().end[axis]);
    c.cut.result.set(axis, scores.begin[at], scores.end[at]);
  }
  const KeptKeys kept = c.cut.keys = kept_keys(c, scores);
  const bool is_whole = scores.covers(shape) && kept.end - kept.begin == shape.back();
  c.cut.kind = is_whole ? Cut::Kind::kWhole : Cut::Kind::kAttention;

  const Shape& query = c.call.shape("query");
  c.need("query", project(scores, query).set(query.rank() - 1, 0, query.back()));
  // The proof reads the bias of the dropped keys too.
  if (c.call.has("bias")) c.need("bias", project(scores, c.call.shape("bias")));
  if (c.call.has("attn_mask")) c.need("attn_mask", project(scores, c.call.shape("attn_mask")));
  scores.set(last, kept.begin, kept.end);
  for (const ops::MemoryKeys& keys : {ops::kKeys, ops::kValues}) c.need(keys.tensor, memory_part(c, keys, scores));
}

}  // namespace milrun::runtime
