// Reads the boxes, masks and key points of a YOLO or RT-DETR export.
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "tasks/common/model_io.h"
#include "tasks/vision/mask.h"
#include "tasks/vision/yolo_layout.h"

namespace milrun::tasks {
namespace {

/// The weighted sum of the prototypes, only under the box.
Mask mask_from_prototypes(const Tensor& prototypes, std::span<const float> weights, const Placement& placement,
                          const Box& box) {
  const Size map{prototypes.shape()[3], prototypes.shape()[2]};
  const MapAxis columns = MapAxis::columns(placement, map, box.left, box.right);
  const MapAxis rows = MapAxis::rows(placement, map, box.top, box.bottom);
  if (columns.stretches.empty() || rows.stretches.empty()) return {};
  const std::int64_t left = columns.stretches.front().before;
  const std::int64_t right = columns.stretches.back().after;
  std::vector<float> logits(map.width * map.height);
  const auto* prototype = static_cast<const float*>(prototypes.data());
  for (const float weight : weights) {
    for (std::int64_t y = rows.stretches.front().before; y <= rows.stretches.back().after; ++y) {
      for (std::int64_t i = y * map.width + left; i <= y * map.width + right; ++i) logits[i] += weight * prototype[i];
    }
    prototype += logits.size();
  }
  return mask_from_logits(logits, map, placement, box);
}

bool is_class_index(float value) { return value >= 0 && value <= 1e6F && value == std::floor(value); }

class YoloHead : public DetectorHead {
 public:
  explicit YoloHead(YoloLayout layout) : layout_(std::move(layout)) {
    class_count = layout_.classes;
    blank.corners.resize(layout_.is_rotated ? 4 : 0);
    blank.key_points.resize(layout_.key_points);
    if (layout_.mask_coefficients > 0) blank.mask.emplace();
    min_score = kYoloMinScore;
    suppression.max_kept = kYoloMaxDetections;
    if (layout_.form == YoloLayout::Form::kScores || layout_.form == YoloLayout::Form::kObjectness)
      suppression.iou = kYoloIou;
  }

  std::vector<Proposal> propose(const PhotoCall& call, float least) const override {
    const OutputMatrix boxes = read(call);
    const Size scale = has_fractions(boxes) ? call.placement.frame : Size{1, 1};
    const std::int64_t classes = scores_per_box(boxes);
    const bool has_objectness = layout_.form == YoloLayout::Form::kObjectness;
    const std::int64_t first = has_objectness ? 5 : 4;
    if (layout_.is_inferred) check_scores(boxes, first + std::max<std::int64_t>(classes, 1));

    std::vector<Proposal> proposals;
    for (std::int64_t row = 0; row < boxes.rows(); ++row) {
      const std::int64_t best = boxes.best_of(row, first, classes);
      const float score = boxes.at(row, first + best) * (has_objectness ? boxes.at(row, 4) : 1);
      if (std::isnan(score) || score <= least || (classes == 0 && !std::isfinite(boxes.at(row, 5)))) continue;
      Proposal& box = proposals.emplace_back(boxes.centred_box(row, scale));
      box.score = score;
      box.class_index = classes == 0 ? stated_class(boxes, row) : best;
      if (layout_.is_rotated) {
        box.angle = boxes.at(row, layout_.columns - 1);
      } else if (layout_.form == YoloLayout::Form::kFinal) {
        // The four numbers were two corners.
        box.width -= box.centre.x;
        box.height -= box.centre.y;
        box.centre = {box.centre.x + box.width / 2, box.centre.y + box.height / 2};
      }
    }
    return proposals;
  }

  void add_details(const PhotoCall& call, const std::vector<Proposal>& kept, std::vector<Detection>& found,
                   const std::function<bool()>& cancelled) const override {
    if (layout_.key_points > 0) add_key_points(call, kept, found);
    if (layout_.mask_coefficients > 0) add_masks(call, kept, found, cancelled);
  }

 private:
  OutputMatrix read(const PhotoCall& call) const {
    return {call.outputs, layout_.output, layout_.columns, layout_.is_transposed};
  }

  std::int64_t first_extra_column() const { return layout_.columns - layout_.extra_columns(); }

  /// 0 if a box has one score and a class. An older RT-DETR of two classes has the same six columns as a newer one.
  std::int64_t scores_per_box(const OutputMatrix& boxes) const {
    if (layout_.form != YoloLayout::Form::kQueries || layout_.classes > 0) return layout_.classes;
    for (std::int64_t row = 0; row < boxes.rows(); ++row)
      if (boxes.at(row, 5) > 0 && boxes.at(row, 5) < 1) return 2;
    return 0;
  }

  std::int64_t stated_class(const OutputMatrix& boxes, std::int64_t row) const {
    if (!is_class_index(boxes.at(row, 5)))
      fail("its output '{}' has {} where the number of a class is expected", layout_.output, boxes.at(row, 5));
    return static_cast<std::int64_t>(boxes.at(row, 5));
  }

  /// Whether coordinates are fractions of the frame, rather than pixels.
  bool has_fractions(const OutputMatrix& boxes) const {
    if (layout_.form == YoloLayout::Form::kQueries) return true;
    if (!layout_.is_inferred || layout_.form == YoloLayout::Form::kFinal) return false;
    // Every cell gives a box, so the centres span the frame.
    const float farthest = boxes.farthest_centre();
    if (farthest > 1.25F && farthest < 8)
      fail("its output '{}' holds offsets within grid cells; export the model with the decoding of its boxes",
           layout_.output);
    return farthest <= 1.25F;
  }

  void check_scores(const OutputMatrix& boxes, std::int64_t end) const {
    for (std::int64_t column = 4; column < end; ++column) {
      for (std::int64_t row = 0; row < boxes.rows(); ++row) {
        if (const float score = boxes.at(row, column); std::isfinite(score) && (score < -0.01F || score > 1.01F)) {
          fail(
              "its output '{}' has {} where a score from 0 to 1 is expected, and no metadata describes it; if it has "
              "key points, name its classes with --classes",
              layout_.output, score);
        }
      }
    }
  }

  void add_key_points(const PhotoCall& call, const std::vector<Proposal>& kept, std::vector<Detection>& found) const {
    const OutputMatrix boxes = read(call);
    const Size scale = has_fractions(boxes) ? call.placement.frame : Size{1, 1};
    const Size photo = call.placement.photo;
    for (std::size_t i = 0; i < kept.size(); ++i) {
      for (std::int64_t column = first_extra_column(); column < layout_.columns; column += layout_.key_point_width) {
        const auto value = [&](int offset) { return boxes.at(kept[i].row, column + offset); };
        const Point place = call.placement.to_photo({value(0) * scale.width, value(1) * scale.height});
        const float score = layout_.key_point_width == 3 ? value(2) : 1;
        found[i].key_points.push_back(
            std::isfinite(place.x + place.y + score)
                ? KeyPoint{{std::clamp<float>(place.x, 0, photo.width), std::clamp<float>(place.y, 0, photo.height)},
                           score}
                : KeyPoint{.score = 0});
      }
    }
  }

  void add_masks(const PhotoCall& call, const std::vector<Proposal>& kept, std::vector<Detection>& found,
                 const std::function<bool()>& cancelled) const {
    const OutputMatrix boxes = read(call);
    const Tensor prototypes = call.outputs.at(layout_.prototypes).to(DType::kFp32);
    if (prototypes.shape().size() != 4 || prototypes.shape()[1] != layout_.mask_coefficients ||
        prototypes.size() == 0) {
      fail("its output '{}' has the shape {}; expected {} mask prototypes", layout_.prototypes, prototypes.shape(),
           layout_.mask_coefficients);
    }
    std::vector<float> weights(layout_.mask_coefficients);
    for (std::size_t i = 0; i < kept.size(); ++i) {
      throw_if_cancelled(cancelled);
      for (std::int64_t k = 0; k < std::ssize(weights); ++k)
        weights[k] = boxes.at(kept[i].row, first_extra_column() + k);
      found[i].mask = mask_from_prototypes(prototypes, weights, call.placement, found[i].box);
    }
    // Ultralytics too drops an object that has no pixels.
    std::erase_if(found, [](const Detection& object) { return object.mask && mask_area(*object.mask) == 0; });
  }

  YoloLayout layout_;
};

}  // namespace

std::unique_ptr<DetectorHead> find_yolo_head(const HeadClues& clues) {
  std::optional<YoloLayout> layout = YoloLayout::of(clues);
  return layout ? std::make_unique<YoloHead>(*std::move(layout)) : nullptr;
}

}  // namespace milrun::tasks
