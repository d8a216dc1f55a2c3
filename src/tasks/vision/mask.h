// Masks at the resolution of a photo, kept as run lengths, and made from the smaller maps that models give.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tasks/vision/detection.h"

namespace milrun::tasks {

/// Consecutive rows or columns of a photo that lie between the same two of a map.
struct MapStretch {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  std::int64_t before = 0;  ///< In the map. At its edges, this and `after` are the same.
  std::int64_t after = 0;
};

/// Where the rows or the columns of a photo lie in a map that covers the model's frame. It omits those that were
/// cropped off.
struct MapAxis {
  /// Those whose index is at least `from`, and less than `to`.
  static MapAxis columns(const Placement& placement, Size map, float from, float to);
  static MapAxis rows(const Placement& placement, Size map, float from, float to);

  /// The weight of `after` in a bilinear blend.
  float weight(std::int64_t index) const { return weights[index - stretches.front().begin]; }

  std::vector<MapStretch> stretches;
  std::vector<float> weights;
};

/// Adds the rows from `top` up to `bottom` of a column, which come after all that the mask has so far.
class MaskBuilder {
 public:
  explicit MaskBuilder(Size photo) : photo_(photo) {}

  void add(std::int64_t column, std::int64_t top, std::int64_t bottom);
  Mask finish() &&;

 private:
  Size photo_;
  Mask mask_;
  std::int64_t end_ = 0;
};

/// The pixels of `box` where `logits`, scaled bilinearly, are positive. The map's rows come from the top, and it covers
/// the model's whole frame. Only the part under the box, and one element around it, is read.
Mask mask_from_logits(std::span<const float> logits, Size map, const Placement& placement, const Box& box);

/// In pixels.
std::int64_t mask_area(const Mask& mask);

/// The least box that holds every pixel of the mask, or zeros if there is none.
Box mask_bounds(const Mask& mask, Size photo);

/// Calls `visit(column, top, bottom)` for each vertical stretch inside the mask, from the left.
template <class Visit>
void for_each_run(const Mask& mask, Size photo, const Visit& visit) {
  std::int64_t at = 0;
  for (std::size_t i = 0; i + 1 < mask.runs.size(); i += 2) {
    at += mask.runs[i];
    for (const std::int64_t end = at + mask.runs[i + 1]; at < end;) {
      const std::int64_t top = at % photo.height;
      const std::int64_t bottom = top + end - at < photo.height ? top + end - at : photo.height;
      const std::int64_t column = at / photo.height;
      visit(column, top, bottom);
      at += bottom - top;
    }
  }
}

/// Sets the bytes inside the mask to 1, and leaves the others. `pixels` has the photo's rows, from the top.
void decode_mask(const Mask& mask, Size photo, std::uint8_t* pixels);

/// The "counts" of COCO's compressed form.
std::string coco_counts(const Mask& mask);

}  // namespace milrun::tasks
