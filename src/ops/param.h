// How an op declares a parameter: {"axis", kInt, -1} has a name, flags and a default.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace milrun::ops {

/// It is hashed at compile time, so that looking a parameter up costs a few integer comparisons.
struct ParamName {
  consteval ParamName(const char* name) : text(name) {  // NOLINT(google-explicit-constructor)
    for (const char c : text) hash = (hash ^ c) * 0x100000001B3U;
  }

  friend bool operator==(const ParamName& a, const ParamName& b) { return a.hash == b.hash; }

  std::string_view text;
  std::uint64_t hash = 0xCBF29CE484222325U;
};

enum ParamFlag : std::uint32_t {
  // The kinds of value that it takes.
  kFloat = 1U << 0U,
  kInt = 1U << 1U,
  kBool = 1U << 2U,
  kString = 1U << 3U,
  kList = 1U << 4U,
  kState = 1U << 5U,
  kNumber = kFloat | kInt,
  kTensor = kNumber | kBool,
  kOptional = 1U << 6U,  ///< It may be left out, as may any parameter that has a default.
  kVariadic = 1U << 7U,

  // How it is read. Without any of these four it is a setting, such as an axis, whose elements `infer` may read.
  /// A dense tensor that may be yet to be computed until `run`. A rule that reads it must first ask has_elements().
  kData = 1U << 8U,
  /// As kData, but it may have any strides on its outer axes. The last axis is still dense.
  kStrided = 1U << 9U,
  /// As kData, but a constant is read in its stored form (Operand::constant), and its `data` may be null.
  kStored = 1U << 10U,
  /// Only its type and shape matter, so it needs no elements and may have any strides.
  kShapeOnly = 1U << 11U,

  // Its role, if it has one. `check`, the passes and the makers of stand-in data go by these.
  kWeight = 1U << 12U,  ///< The weight matrix or the filters of a layer.
  kFactor = 1U << 13U,  ///< An operand of a matmul that may be either weights or activations.
  kBias = 1U << 14U,
  kMask = 1U << 15U,     ///< An attention mask.
  kIndices = 1U << 16U,  ///< Positions along an axis, as in a gather.
  kDivisor = 1U << 17U,
  kLogArgument = 1U << 18U,
  kRadicand = 1U << 19U,  ///< Its square root is taken.
  kExponent = 1U << 20U,  ///< It is read only through an exponential, so -inf does no harm.
  kEpsilon = 1U << 21U,   ///< With the trait kNormalizes, `check` reports one that fp16 has lost.

  // What the rules that skip padding read. The prologue computes such an operand ahead, if that is cheap.
  kMayMask = 1U << 22U,     ///< Its elements can show that a part of another operand does not count.
  kBoundsNorm = 1U << 23U,  ///< The op's NormRule reads its elements.
};

struct Param {
  ParamName name;
  unsigned flags;
  /// For a number or a bool. The default of a string is the first of the choices that the op gives Call::choice.
  std::optional<double> default_value;

  /// Whether it has any of these flags.
  constexpr bool has(unsigned wanted) const { return (flags & wanted) != 0; }
  constexpr bool is_optional() const { return has(kOptional) || default_value.has_value(); }
  constexpr bool is_setting() const { return !has(kData | kStrided | kStored | kShapeOnly | kState); }
};

}  // namespace milrun::ops
