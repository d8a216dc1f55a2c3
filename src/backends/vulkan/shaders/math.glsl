// Elementary functions. Vulkan's own sin, cos and log may be off by far more than fp32's rounding near their zeros, and
// its min, max and pow leave NaN and negative numbers undefined. The polynomials are those of kernels/math-inl.h.

// These two are NaN wherever x is.
float at_least(float x, float limit) { return x < limit ? limit : x; }
float at_most(float x, float limit) { return x > limit ? limit : x; }
float maximum(float a, float b) { return is_nan(b) ? b : at_least(a, b); }
float minimum(float a, float b) { return is_nan(b) ? b : at_most(a, b); }

// A GPU's division may be off by 2.5 units in the last place, and then floor(30 / 10) is 2. One correction makes a
// quotient exact if fp32 can hold it. The same goes for a root.
float divide(float a, float b) {
  // A GPU multiplies by 1 / b, and flushes that to zero if it is subnormal.
  float scale = abs(b) > 1e37 ? 0.125 : 1.0;
  precise float dividend = a * scale;
  precise float divisor = b * scale;
  precise float estimate = dividend / divisor;
  precise float corrected = estimate + fma(-estimate, divisor, dividend) / divisor;
  return is_finite(corrected) && estimate != 0.0 ? corrected : estimate;
}

float square_root(float x) {
  if (!(x > 0.0 && is_finite(x))) return x < 0.0 ? NAN : x;
  precise float estimate = sqrt(x);
  precise float corrected = estimate + fma(-estimate, estimate, x) / (2.0 * estimate);
  return is_finite(corrected) ? corrected : estimate;
}

// A sum in blocks. One of thousands of terms in a row would lose too many digits.
struct Sum {
  float blocks;
  float block;
  uint terms;
};

const Sum kEmptySum = Sum(0.0, 0.0, 0u);

void add(inout Sum sum, float term) {
  sum.block += term;
  if (++sum.terms % 64u == 0u) sum = Sum(sum.blocks + sum.block, 0.0, 0u);
}

float total_of(Sum sum) { return sum.blocks + sum.block; }

// Exact for whole numbers.
float power_of_two(float x) {
  if (is_nan(x)) return x;
  float bounded = clamp(x, -252.0, 252.0);
  float n = roundEven(bounded);
  int first = int(n) >> 1;
  precise float part = (bounded == n ? 1.0 : exp2(bounded - n)) * intBitsToFloat((first + 127) << 23);
  precise float whole = part * intBitsToFloat((int(n) - first + 127) << 23);
  return whole;
}

// Exactly 0 below -87, and inf above 88.73.
float exponential(float x) { return x < -87.0 ? 0.0 : x <= 88.72283 ? exp(x) : x * INFINITY; }

// e^x - 1 for x <= 0 or NaN.
float expm1_nonpositive(float x) {
  if (x < -0.3465) return exponential(x) - 1.0;
  return x * (1.0 + x * (0.49999997 + x * (0.166665435 + x * (0.0416672006 + x * (0.00836658664 + x * 0.00138825)))));
}

// log((1 + s) / (1 - s)) for s from -1/3 to 1/3.
float log_of_ratio(float s) {
  float s2 = s * s;
  return s * (2.0 + s2 * (2.0 / 3.0 + s2 * (0.4 + s2 * (2.0 / 7.0 + s2 * (2.0 / 9.0 + s2 * (2.0 / 11.0 + s2 * 0.17))))));
}

// A finite x > 0 as m * 2^n, with m between the roots of 1/2 and 2. It returns m.
float split_exponent(float x, out float n) {
  uint bits = floatBitsToUint(x);
  // The bits of a subnormal number count its multiples of 2^-149.
  bool is_subnormal = bits < 0x00800000u;
  if (is_subnormal) bits = floatBitsToUint(float(bits));
  int exponent = int(bits - 0x3F3504F3u) >> 23;
  n = float(is_subnormal ? exponent - 149 : exponent);
  return uintBitsToFloat(bits - (uint(exponent) << 23));
}

float logarithm(float x) {
  uint bits = floatBitsToUint(x);
  if (magnitude_bits(x) == 0u) return -INFINITY;
  if (bits >= 0x7F800000u) return bits == 0x7F800000u ? x : NAN;
  float n;
  float f = split_exponent(x, n) - 1.0;
  return n * 0.693147181 + log_of_ratio(f / (f + 2.0));
}

// log(1 + x) for x from 0 to 1, or NaN.
float log1p_unit(float x) { return log_of_ratio(x / (x + 2.0)); }

float sigmoid(float x) { return x < -87.0 ? 0.0 : 1.0 / (1.0 + exponential(-x)); }

float softplus(float x) { return at_least(x, 0.0) + log1p_unit(exponential(-abs(x))); }

float hyperbolic_tangent(float x) {
  float t = expm1_nonpositive(-2.0 * abs(x));
  return with_sign(t == -1.0 ? 1.0 : t / (t + 2.0), x);
}

// log(erfc(z)) for z from 0 to 10.
float log_erfc(float z) {
  float high = -0.000754219538 + z * (-0.000793326763 + z * (0.000198630209 + z * -1.32628911e-05));
  return z * (-1.12837934 + z * (-0.636608303 + z * (-0.102900311 + z * (0.0196439568 + z * high))));
}

float error_function(float x) { return with_sign(expm1_nonpositive(log_erfc(at_most(abs(x), 10.0))), x); }

float gelu(float x) {
  float z = at_most(abs(x), 14.0);
  return at_least(x, 0.0) - 0.5 * z * exponential(log_erfc(z * 0.707106781));
}

float gelu_tanh(float x) { return x * sigmoid(1.59576912 * x * (1.0 + 0.044715 * x * x)); }

// sin(x + quarters * pi / 2). The angle is reduced in integers, by Payne and Hanek's method, so any size is exact.
float shifted_sine(float x, uint quarters) {
  if (!is_finite(x)) return NAN;
  float r = abs(x);
  if (r > 0.785398) {
    // The bits of 2 / pi, after a word of zeros.
    const uint kInverse[8] = uint[](0u, 0xA2F9836Eu, 0x4E441529u, 0xFC2757D1u, 0xF534DDC0u, 0xDB629599u, 0x3C439041u,
                                    0xFE5163ABu);
    uint mantissa = (magnitude_bits(x) & 0x7FFFFFu) | 0x800000u;
    // Earlier bits only add whole turns.
    uint first = (magnitude_bits(x) >> 23) - 120u;
    uvec3 window;
    [[unroll]] for (uint i = 0; i < 3; ++i) {
      uint word = (first >> 5) + i;
      window[i] = (kInverse[word] << (first & 31u)) | (kInverse[word + 1] >> 1 >> (31u - (first & 31u)));
    }
    uvec3 high, low;
    umulExtended(uvec3(mantissa), window, high, low);
    uint carry;
    uint fine = uaddCarry(low.y, high.z, carry);
    // Quarter turns, with 30 bits after the point.
    uint coarse = low.x + high.y + carry;
    uint nearest = (coarse + 0x20000000u) >> 30;
    int rest = int(coarse - (nearest << 30));
    float size = rest < 0 ? -(float(~rest) + float(~fine) / 4294967296.0) : float(rest) + float(fine) / 4294967296.0;
    r = size * (1.57079633 / 1073741824.0);
    quarters += x < 0.0 ? -nearest : nearest;
  }
  if (floatBitsToInt(x) < 0) r = -r;
  float r2 = r * r;
  float sine = r * (1.0 + r2 * (-0.166666538 + r2 * (0.0083321128 + r2 * -0.000195087079)));
  float cosine = 1.0 + r2 * (-0.5 + r2 * (0.0416666158 + r2 * (-0.001388659 + r2 * 2.43750455e-05)));
  float result = (quarters & 1u) != 0u ? cosine : sine;
  return (quarters & 2u) != 0u ? -result : result;
}

float arc_tangent(float x) {
  bool is_steep = abs(x) > 1.0;
  float t = is_steep ? 1.0 / abs(x) : abs(x);
  float t2 = t * t;
  float high = 0.106659889 + t2 * (-0.0755217746 + t2 * (0.0432113744 + t2 * (-0.0163675994 + t2 * 0.00292060291)));
  float angle = t * (1.0 + t2 * (-0.333331525 + t2 * (0.199937731 + t2 * (-0.142110512 + t2 * high))));
  return with_sign(is_steep ? 1.57079633 - angle : angle, x);
}

// e^|x| / 2 times a factor of at most 2, without an early overflow.
float half_exponential(float x, float factor) {
  float root = exponential(0.5 * abs(x));
  precise float result = (0.5 * factor * root) * root;
  return result;
}

float hyperbolic_sine(float x) { return with_sign(half_exponential(x, -expm1_nonpositive(-2.0 * abs(x))), x); }
float hyperbolic_cosine(float x) { return half_exponential(x, 1.0 + exponential(-2.0 * abs(x))); }

float inverse_hyperbolic_tangent(float x) {
  return 0.5 * (abs(x) < 0.33 ? log_of_ratio(x) : logarithm(1.0 + x) - logarithm(1.0 - x));
}

// A vec2 from here on is a number with twice the digits: the sum of a float and a much smaller one.
// Dekker's product, which does not rely on fma being fused.
vec2 exact_product(float a, float b) {
  vec2 high = uintBitsToFloat(floatBitsToUint(vec2(a, b)) & 0xFFFFF000u);
  precise vec2 low = vec2(a, b) - high;
  precise float product = a * b;
  precise float error = (((high.x * high.y - product) + high.x * low.y) + low.x * high.y) + low.x * low.y;
  return vec2(product, error);
}

// `a` is zero, or has at least the exponent of b.x.
vec2 wide_sum(float a, vec2 b) {
  precise float sum = a + b.x;
  precise float error = (b.x - (sum - a)) + b.y;
  return vec2(sum, error);
}

// For m between the roots of 1/2 and 2.
vec2 wide_log2(float m) {
  vec2 divisor = wide_sum(1.0, vec2(m, 0.0));
  precise float s = (m - 1.0) / divisor.x;
  vec2 back = exact_product(s, divisor.x);
  precise float s_error = ((((m - 1.0) - back.x) - back.y) - s * divisor.y) / divisor.x;
  float s2 = s * s;
  float tail = s * s2 * (1.0 / 3.0 + s2 * (0.2 + s2 * (1.0 / 7.0 + s2 * (1.0 / 9.0 + s2 / 11.0))));
  vec2 half_log = wide_sum(s, vec2(tail, s_error * (1.0 + s2)));
  // 2 / log(2)
  const vec2 kFactor = vec2(2.88539004, 3.85192598e-8);
  return exact_product(half_log.x, kFactor.x) + vec2(0.0, half_log.x * kFactor.y + half_log.y * kFactor.x);
}

// x^y for x >= 0. It is exact if fp32 can hold the result, so that floor(100^1.5) is 1000.
float positive_power(float x, float y) {
  float estimate = y * (1.44269504 * logarithm(x));
  if (!(abs(estimate) < 126.0)) return power_of_two(estimate);
  float n;
  vec2 log_m = wide_log2(split_exponent(x, n));
  vec2 log_x = wide_sum(n, log_m);
  vec2 exponent = exact_product(y, log_x.x) + vec2(0.0, y * log_x.y);
  float whole = roundEven(exponent.x);
  precise float fraction = exponent.x - whole;
  // One step of Newton's method corrects the GPU's exp2.
  float rough = exp2(fraction);
  vec2 reached = wide_log2(rough);
  precise float miss = (fraction - reached.x) + (exponent.y - reached.y);
  precise float result = (rough + rough * (0.693147181 * miss)) * power_of_two(whole);
  return result;
}

// As C's powf.
float power(float x, float y) {
  if (y == 0.0 || x == 1.0 || (x == -1.0 && magnitude_bits(y) == 0x7F800000u)) return 1.0;
  bool is_whole = y == floor(y);
  if (is_whole && abs(y) < 32.0) {
    // Repeated squaring keeps small whole numbers exact.
    float result = 1.0;
    float factor = x;
    [[unroll]] for (uint bit = 1; bit < 32; bit *= 2) {
      if ((uint(abs(y)) & bit) != 0u) result *= factor;
      factor *= factor;
    }
    return y < 0.0 ? divide(1.0, result) : result;
  }
  if (x < 0.0 && !is_whole && is_finite(x)) return NAN;
  float size = y == 0.5 ? square_root(abs(x)) : x == -1.0 ? 1.0 : positive_power(abs(x), y);
  bool is_odd = is_whole && abs(y) < 16777216.0 && (int(y) & 1) != 0;
  return is_odd ? with_sign(size, x) : size;
}

// The exact remainder, with the sign of the divisor. It is a long division of the mantissas.
float modulo(float a, float b) {
  if (!is_finite(a) || is_nan(b) || b == 0.0) return NAN;
  float rest = a;
  if (abs(a) >= abs(b)) {
    uint divisor = (magnitude_bits(b) & 0x7FFFFFu) | 0x800000u;
    uint mantissa = ((magnitude_bits(a) & 0x7FFFFFu) | 0x800000u) % divisor;
    for (int left = int(magnitude_bits(a) >> 23) - int(magnitude_bits(b) >> 23); left > 0; left -= 8)
      mantissa = (mantissa << min(left, 8)) % divisor;
    precise float size = float(mantissa) / 8388608.0 * uintBitsToFloat(floatBitsToUint(b) & 0x7F800000u);
    rest = with_sign(size, a);
  }
  return rest != 0.0 && (rest < 0.0) != (b < 0.0) ? rest + b : rest;
}
