// 3 by 3 convolution by Winograd's F(2x2, 3x3): each 2 by 2 tile of outputs takes 16 multiplications a channel, not 36.
#pragma once

#include "kernels/conv.h"

namespace milrun::kernels {

/// With fewer outputs a channel, reading the larger weights takes longer than the multiplications that they save.
inline constexpr int64_t kLeastWinogradOutputs = 144;
/// For each weight: 16/9 as many of them in floats, and again in int16.
inline constexpr int64_t kWinogradBytes = 11;

bool suits_winograd(const Convolution& conv);

/// Returns false, with the result unspecified, if a result is not finite: the method would spread it to its neighbours.
bool convolve_winograd(const Context& context, const Convolution& conv);

}  // namespace milrun::kernels
