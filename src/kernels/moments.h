// Means and norms over the positions of a tensor whose channels are last. The threads share the positions, as they did
// when they made the tensor, so each finds its part in its own cache.
#pragma once

#include <optional>

#include "kernels/normalize.h"

namespace milrun::kernels {

/// A dense tensor seen as [images, positions, groups, group_size], whose slices are the groups of each image.
struct ChannelGroups {
  int64_t images = 1;
  int64_t positions = 1;
  int64_t groups = 1;
  int64_t group_size = 1;

  int64_t channels() const { return groups * group_size; }
};

/// Nothing unless the slices along `axes` have that form, with enough positions and channels to gain from it.
std::optional<ChannelGroups> as_channel_groups(const TensorRef& x, Axes axes);

void mean_of_groups(const Context& context, const ChannelGroups& form, const float* x, float* out);

/// For a centred norm whose `gamma` and `beta`, if it has any, are per slice.
void normalize_groups(const Context& context, const ChannelGroups& form, const float* x, const Norm& norm, float* out);

}  // namespace milrun::kernels
