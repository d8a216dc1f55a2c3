// The methods among which conv.cpp chooses, and what they share.
#pragma once

#include "core/thread_pool.h"
#include "kernels/conv.h"

namespace milrun::kernels {

/// For groups of one input channel: each output channel is a weighted sum of shifted copies of it.
void convolve_depthwise(const Context& context, const Convolution& conv);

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
