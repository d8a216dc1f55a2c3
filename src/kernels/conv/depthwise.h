#pragma once

#include "kernels/conv.h"

namespace milrun::kernels {

/// For groups of one input channel: each output channel is a weighted sum of shifted copies of it.
void convolve_depthwise(const Context& context, const Convolution& conv);

}  // namespace milrun::kernels
