#pragma once

#include <optional>

#include "core/tensor_ref.h"
#include "kernels/context.h"

namespace milrun::kernels {

/// A mask this low takes the place of its score, so it hides even a NaN. Adding any plausible score would not change
/// it.
inline constexpr float kHighestFill = -1e30F;

/// The keys or the values: [batch..., positions, features], with a stride of 1 on either of the last two axes.
struct AttentionMemory {
  TensorRef tensor;
  bool is_fp16 = false;  ///< The elements are fp16, as a state stores them, and not words.
};

/// out = softmax((query * keys' + bias) * scale + mask) * values.
/// Every tensor has the same batch axes, with strides of 0 where it is broadcast.
struct Attention {
  TensorRef query;  ///< [batch..., rows, features], with dense rows.
  AttentionMemory keys;
  AttentionMemory values;
  /// This many successive heads, on the last batch axis, share one head of the keys and values.
  int64_t group = 1;
  float scale = 1;
  /// [batch..., rows, positions], with a stride of 1 or 0 on the last axis.
  std::optional<TensorRef> bias;
  std::optional<TensorRef> mask;
  TensorRef out;  ///< [batch..., rows, features of the values], with dense rows.
};

/// It skips the positions that the mask rules out, once it has shown that no score could outweigh the mask.
void attend(const Context& context, const Attention& attention);

}  // namespace milrun::kernels
