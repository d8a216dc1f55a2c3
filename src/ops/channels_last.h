// MIL's images are [batch, channels, spatial...]. An op that works on them may have a twin, which only passes make,
// whose `x` and result are [batch, spatial..., channels]. The two share their code, and the twin has kChannelsLast.
#pragma once

#include "ops/op.h"

namespace milrun::ops {

constexpr Properties with_channels_last(Properties properties) {
  properties.traits = (properties.traits & ~kNoTraits) | kChannelsLast;
  return properties;
}

/// `name` is that of the op after "nhwc_".
template <class Op>
constexpr OpDef channels_last_twin(std::string_view name) {
  OpDef def = define<Op>();
  def.name = name;
  def.since = kInternalOp;
  def.properties = with_channels_last(def.properties);
  return def;
}

inline bool has_channels_last(const Call& call) { return call.binding().def->has(kChannelsLast); }

/// A shape of the call's `x` or result, in MIL's order.
inline Shape in_mil_order(const Call& call, Shape shape) {
  if (has_channels_last(call) && shape.rank() > 2) std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

/// The reverse.
inline Shape in_own_order(const Call& call, Shape shape) {
  if (has_channels_last(call) && shape.rank() > 2) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

}  // namespace milrun::ops
