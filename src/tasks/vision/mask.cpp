#include "tasks/vision/mask.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace milrun::tasks {
namespace {

/// One dimension of a placement, and of the map.
struct AxisSizes {
  std::int64_t photo;
  std::int64_t scaled;
  std::int64_t frame;
  std::int64_t offset;
  std::int64_t map;
};

MapAxis map_axis(const AxisSizes& sizes, float from, float to) {
  const auto index_at = [&](double edge) {
    return edge > 0 ? static_cast<std::int64_t>(std::ceil(std::min<double>(edge, sizes.photo))) : 0;
  };
  MapAxis axis;
  for (std::int64_t index = index_at(from), end = index_at(to); index < end; ++index) {
    const double in_frame = (index + 0.5) * sizes.scaled / sizes.photo + sizes.offset;
    if (in_frame < 0 || in_frame > sizes.frame) continue;
    const double in_map = std::clamp<double>(in_frame * sizes.map / sizes.frame - 0.5, 0, sizes.map - 1);
    const auto before = static_cast<std::int64_t>(in_map);
    if (axis.stretches.empty() || axis.stretches.back().before != before) {
      axis.stretches.push_back({index, index, before, std::min(before + 1, sizes.map - 1)});
    }
    ++axis.stretches.back().end;
    axis.weights.push_back(static_cast<float>(in_map - before));
  }
  return axis;
}

}  // namespace

MapAxis MapAxis::columns(const Placement& placement, Size map, float from, float to) {
  return map_axis({placement.photo.width, placement.scaled.width, placement.frame.width, placement.left, map.width},
                  from, to);
}

MapAxis MapAxis::rows(const Placement& placement, Size map, float from, float to) {
  return map_axis({placement.photo.height, placement.scaled.height, placement.frame.height, placement.top, map.height},
                  from, to);
}

void MaskBuilder::add(std::int64_t column, std::int64_t top, std::int64_t bottom) {
  const std::int64_t begin = column * photo_.height + top;
  if (mask_.runs.empty() || begin != end_) mask_.runs.insert(mask_.runs.end(), {std::uint32_t(begin - end_), 0});
  mask_.runs.back() += bottom - top;
  end_ = begin + bottom - top;
}

Mask MaskBuilder::finish() && {
  if (const std::int64_t rest = photo_.width * photo_.height - end_; rest > 0) mask_.runs.push_back(rest);
  return std::move(mask_);
}

Mask mask_from_logits(std::span<const float> logits, Size map, const Placement& placement, const Box& box) {
  const MapAxis columns = MapAxis::columns(placement, map, box.left, box.right);
  const MapAxis rows = MapAxis::rows(placement, map, box.top, box.bottom);
  MaskBuilder mask(placement.photo);
  for (const MapStretch& across : columns.stretches) {
    for (std::int64_t x = across.begin; x < across.end; ++x) {
      const auto logit_in = [&, weight = columns.weight(x)](std::int64_t row) {
        return logits[row * map.width + across.before] * (1 - weight) + logits[row * map.width + across.after] * weight;
      };
      for (const MapStretch& down : rows.stretches) {
        const float above = logit_in(down.before);
        const float below = logit_in(down.after);
        if (above > 0 && below > 0) {
          mask.add(x, down.begin, down.end);
        } else if (above > 0 || below > 0) {
          for (std::int64_t y = down.begin; y < down.end; ++y) {
            if (above + (below - above) * rows.weight(y) > 0) mask.add(x, y, y + 1);
          }
        }
      }
    }
  }
  return std::move(mask).finish();
}

std::int64_t mask_area(const Mask& mask) {
  std::int64_t area = 0;
  for (std::size_t i = 1; i < mask.runs.size(); i += 2) area += mask.runs[i];
  return area;
}

Box mask_bounds(const Mask& mask, Size photo) {
  std::optional<Box> bounds;
  for_each_run(mask, photo, [&](float column, float top, float bottom) {
    if (!bounds) bounds = Box{column, top, column, bottom};
    bounds = Box{bounds->left, std::min(bounds->top, top), column + 1, std::max(bounds->bottom, bottom)};
  });
  return bounds.value_or(Box());
}

void decode_mask(const Mask& mask, Size photo, std::uint8_t* pixels) {
  for_each_run(mask, photo, [&](std::int64_t column, std::int64_t top, std::int64_t bottom) {
    for (std::int64_t row = top; row < bottom; ++row) pixels[row * photo.width + column] = 1;
  });
}

// From the fourth on, a run is written as its difference from the last but one. A number is in two's complement, five
// bits to a character from the lowest, and a sixth bit says that more follow.
std::string coco_counts(const Mask& mask) {
  constexpr int kBits = 5;
  constexpr std::int64_t kMore = 1 << kBits;
  std::string text;
  for (std::size_t i = 0; i < mask.runs.size(); ++i) {
    std::int64_t number = std::int64_t{mask.runs[i]} - (i > 2 ? mask.runs[i - 2] : 0);
    for (; number < -kMore / 2 || number >= kMore / 2; number >>= kBits) {
      text += static_cast<char>('0' + kMore + (number & (kMore - 1)));
    }
    text += static_cast<char>('0' + (number & (kMore - 1)));
  }
  return text;
}

}  // namespace milrun::tasks
