// Joins two partial results of a reduction. Each is the bits of a value, and for an arg-reduction its position.
#include "math.glsl"

SETTING(Setting_IsInteger) bool IS_INTEGER = false;

// The position of a team member that had no element.
const uint kNowhere = ~0u;

// NaN wins, and else the earlier of two equal values.
bool beats(uint kind, uvec2 a, uvec2 b) {
  if (a.y == kNowhere || b.y == kNowhere) return b.y == kNowhere;
  float x = uintBitsToFloat(a.x);
  float y = uintBitsToFloat(b.x);
  if (!IS_INTEGER && (is_nan(x) || is_nan(y))) return is_nan(x) && (!is_nan(y) || a.y < b.y);
  if (IS_INTEGER ? a.x == b.x : x == y) return a.y < b.y;
  return (IS_INTEGER ? int(a.x) > int(b.x) : x > y) == (kind == Reduction_ArgMax);
}

// `kind` is a sum, a product, an extreme or the position of one.
uvec2 combine(uint kind, uvec2 a, uvec2 b) {
  if (kind == Reduction_ArgMax || kind == Reduction_ArgMin) return beats(kind, a, b) ? a : b;
  if (IS_INTEGER) {
    int x = int(a.x);
    int y = int(b.x);
    return uvec2(kind == Reduction_Max ? max(x, y) : kind == Reduction_Min ? min(x, y) : kind == Reduction_Product ? x * y : x + y, 0u);
  }
  float x = uintBitsToFloat(a.x);
  float y = uintBitsToFloat(b.x);
  float joined = kind == Reduction_Max ? maximum(x, y) : kind == Reduction_Min ? minimum(x, y) : kind == Reduction_Product ? x * y : x + y;
  return uvec2(floatBitsToUint(joined), 0u);
}
