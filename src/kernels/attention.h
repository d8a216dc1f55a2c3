#pragma once

#include <optional>

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// The keys or the values: [batch..., positions, features], with a stride of 1 on either of the last two axes.
struct KvTensor {
  TensorRef tensor;
  bool is_fp16 = false;  ///< The elements are fp16, as a state stores them, and not words.
  bool is_known_finite = false;
};

/// out = softmax((query * keys' + bias) * scale + mask) * values.
/// Every tensor has the same batch axes, with strides of 0 where it is broadcast.
struct Attention {
  TensorRef query;  ///< [batch..., rows, features], with dense rows.
  KvTensor keys;
  KvTensor values;
  /// This many successive heads, on the last batch axis, share one head of the keys and values.
  int64_t group = 1;
  float scale = 1;
  /// [batch..., rows, positions], with a stride of 1 or 0 on the last axis.
  std::optional<TensorRef> bias;
  std::optional<TensorRef> mask;
  bool mask_fills = false;  ///< Negative values take the place of their scores, and so hide even a NaN.
  TensorRef out;            ///< [batch..., rows, features of the values], with dense rows.
};

enum class AttentionMethod : std::uint8_t {
  kGemv,   ///< For up to four queries of a head: two GEMVs, which read an fp16 KV cache in place.
  kFlash,  ///< A tile of queries against a block of keys at a time, with an online softmax.
};

/// Looks only at `group` and at the shapes of `query`, `keys` and `out`. It is so quick that `attend` asks it itself.
AttentionMethod choose_method(const Attention& attention);

/// It skips the positions that the mask rules out, once it has shown that they are finite and that no score could
/// outweigh the mask.
void attend(const Context& context, const Attention& attention);

/// Positions [begin, end) of a row of a mask, and the largest mask value outside them.
struct UnmaskedSpan {
  int64_t begin;
  int64_t end;
  float max_outside;
};

/// The shortest span outside which every value is more than `gap` below the row's largest.
UnmaskedSpan find_unmasked(const float* mask, int64_t count, float gap);

/// The largest sum of squares of any of `rows` rows, or NaN if one is NaN.
float max_squared_norm(const float* values, int64_t rows, int64_t stride, int64_t count);

}  // namespace milrun::kernels
