#pragma once

#include <array>

#include "ops/call.h"

namespace milrun::ops {

/// `first`, and then the parameters that `slice_of` reads. `kBounds` is kData if the shape rule needs neither `begin`
/// nor `end`.
template <unsigned kBounds, class... First>
constexpr std::array<Param, sizeof...(First) + 6> with_slice_params(First... first) {
  return {{first...,
           {"begin", kInt | kBounds},
           {"end", kInt | kBounds},
           {"stride", kInt | kOptional},
           {"begin_mask", kBool | kOptional},
           {"end_mask", kBool | kOptional},
           {"squeeze_mask", kBool | kOptional}}};
}

/// The part of `x` that the operands begin, end, stride, begin_mask, end_mask and squeeze_mask name, by NumPy's rules.
TensorRef slice_of(const Call& call, TensorRef x);

/// The same, checked to have the shape of the operand `update`.
TensorRef update_target(const Call& call, const TensorRef& whole);

}  // namespace milrun::ops
