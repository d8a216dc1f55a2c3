// How the operands of the attention ops are read.
#pragma once

#include <cstdint>

#include "core/function_ref.h"
#include "kernels/attention.h"
#include "ops/regions.h"

namespace milrun::ops {

/// The parameters that say where the keys are, or the values.
struct KvParams {
  ParamName tensor;
  ParamName is_transposed;  ///< Its last two axes are features and positions.
  ParamName state;          ///< If given, `tensor` is a window on this state.
  ParamName tiled;          ///< If given, `tensor` gains a third axis, is tiled to this shape...
  ParamName reshaped;       ///< ...and is then reshaped to this one.
};

inline constexpr KvParams kKeyParams{"key", "key_is_transposed", "key_state", "key_tiled", "key_reshaped"};
inline constexpr KvParams kValueParams{"value", "value_is_transposed", "value_state", "value_tiled", "value_reshaped"};

/// How many heads each stored head serves; 0 if the tiling does something else.
int64_t group_of(const Call& call, const KvParams& params);

/// [batch..., rows, positions]
Shape scores_shape(const Call& call);

double attention_scale(const Call& call);

/// Describes the op's work to `use`. The description may point into buffers that last until `use` returns.
void with_attention(const Call& call, const TensorRef& result, FunctionRef<void(kernels::Attention&)> use);

// In ops/attention_rules.cpp.
void attention_regions(const RegionQuery& query);
Bound attention_bound(const Call& call, CallAnalysis& analysis);

}  // namespace milrun::ops
