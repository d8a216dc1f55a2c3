// The methods among which kernels/conv.cpp chooses, and what they share.
#pragma once

#include "core/thread_pool.h"
#include "kernels/conv.h"

namespace milrun::kernels {

/// For groups of one input channel: each output channel is a weighted sum of shifted copies of it.
void convolve_depthwise(const Context& context, const Convolution& conv);

/// With fewer outputs in a channel, reading the 16/9 times larger weights costs more than Winograd's method saves.
inline constexpr int64_t kLeastWinogradOutputs = 144;
/// The transform makes 16 values of each 9 weights, and keeps them as floats and again in int16: 16/9 * (4 + 2) bytes.
inline constexpr int64_t kWinogradBytes = 11;

bool suits_winograd(const Convolution& conv);

/// Returns false, with the result unspecified, if an output is not finite. The transform mixes the inputs of a tile, so
/// an infinity would reach outputs whose taps never read it.
bool convolve_winograd(const Context& context, const Convolution& conv);

/// Gives each thread its own tasks if there are enough, and otherwise all threads to each task.
/// `work_each` is in multiplications.
inline void share_tasks(const Context& context, int64_t count, int64_t work_each,
                        FunctionRef<void(const Context&, int64_t)> task) {
  if (count % context.threads == 0 || count >= int64_t{3} * context.threads) {
    const int threads = count * work_each >= 24 * kStreamGrain ? context.threads : 1;
    parallel_for(threads, count, [&](int64_t i) { task({1, context.arithmetic}, i); });
  } else {
    for (int64_t i = 0; i < count; ++i) task(context, i);
  }
}

}  // namespace milrun::kernels
