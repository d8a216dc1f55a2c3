#include "tasks/vision/depth.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "tasks/common/model_io.h"
#include "tasks/vision/mask.h"

namespace milrun::tasks {
namespace {

/// Beside NaN or infinity it takes the nearer value, so that they do not spread.
float blend_depths(float before, float after, float weight) {
  const float blend = before + (after - before) * weight;
  return std::isfinite(blend) ? blend : weight < 0.5F ? before : after;
}

DepthMap resample_depth(std::span<const float> values, Size map, const Placement& placement) {
  const Size size = placement.photo;
  check_floats_fit({size.height, size.width});
  DepthMap depth{size, std::vector<float>(size.width * size.height, NAN)};
  const MapAxis columns = MapAxis::columns(placement, map, 0, INFINITY);
  const MapAxis rows = MapAxis::rows(placement, map, 0, INFINITY);
  for (const MapStretch& down : rows.stretches) {
    for (std::int64_t y = down.begin; y < down.end; ++y) {
      const auto value_in = [&, weight = rows.weight(y)](std::int64_t column) {
        return blend_depths(values[down.before * map.width + column], values[down.after * map.width + column], weight);
      };
      for (const MapStretch& across : columns.stretches) {
        const float before = value_in(across.before);
        const float after = value_in(across.after);
        for (std::int64_t x = across.begin; x < across.end; ++x)
          depth.values[y * size.width + x] = blend_depths(before, after, columns.weight(x));
      }
    }
  }
  return depth;
}

}  // namespace

DepthMap depth_of_photo(std::span<const float> values, Size map, const Placement& placement) {
  Placement coarse = placement;
  // A narrow photo that is cropped can be far larger at the map's scale than at its own.
  coarse.photo = {std::clamp<std::int64_t>(placement.scaled.width * map.width / placement.frame.width, 1,
                                           std::max(placement.photo.width, map.width)),
                  std::clamp<std::int64_t>(placement.scaled.height * map.height / placement.frame.height, 1,
                                           std::max(placement.photo.height, map.height))};
  return resample_depth(values, map, coarse);
}

DepthMap scale_depth(const DepthMap& depth, Size size) {
  return resample_depth(depth.values, depth.size, {.photo = size, .scaled = size, .frame = size});
}

std::pair<float, float> depth_range(const DepthMap& depth, double outliers) {
  std::vector<float> finite;
  std::ranges::copy_if(depth.values, std::back_inserter(finite), [](float value) { return std::isfinite(value); });
  if (finite.empty()) return {NAN, NAN};
  const auto ranked = [&](std::int64_t rank) {
    std::ranges::nth_element(finite, finite.begin() + rank);
    return finite[rank];
  };
  const auto left_out = static_cast<std::int64_t>(outliers * finite.size());
  return {ranked(left_out), ranked(std::ssize(finite) - 1 - left_out)};
}

}  // namespace milrun::tasks
