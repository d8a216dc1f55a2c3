// Non-maximum suppression of a detector's boxes.
#include <algorithm>
#include <cmath>
#include <limits>

#include "core/buffer.h"
#include "core/stop_check.h"
#include "kernels/sort.h"
#include "ops/bounding_box.h"
#include "ops/moves.h"

namespace milrun::ops {
namespace {

/// One image's part of a tensor, as a row of features for each box.
struct Table {
  float* data;
  int64_t box_stride;
  int64_t feature_stride;
  int64_t features;

  float& at(int64_t box, int64_t feature) const { return data[box * box_stride + feature * feature_stride]; }
};

// non_maximum_suppression(boxes, scores, iou_threshold, score_threshold, max_boxes, per_class_suppression = false)
// From iOS 17 the boxes lie along the last axis, and there is no score threshold and no count among the results.
struct NonMaximumSuppression {
  static constexpr std::string_view name = "non_maximum_suppression";
  static constexpr Param params[] = {{"boxes", kFloat | kData},
                                     {"scores", kFloat | kData},
                                     {"iou_threshold", kFloat | kData},
                                     {"score_threshold", kFloat | kData, -std::numeric_limits<double>::infinity()},
                                     {"max_boxes", kInt},
                                     {"per_class_suppression", kBool, false}};
  static constexpr Properties properties = {
      .traits = kRanks | kCostly, .flops = flops_per_input<1>, .regions = needs_everything, .bound = unbounded};

  static int box_axis(const Call& call) { return call.opset() < 17 ? 1 : 2; }

  static Types infer(const Call& call) {
    const int axis = box_axis(call);
    Shape scores = shape_of_rank(call, "scores", 3, 3);
    if (scores[3 - axis] == 0 || scores[axis] > INT32_MAX)
      fail("'scores' has shape {}: no classes, or too many boxes", scores);
    Shape boxes = scores;
    boxes[3 - axis] = 4;
    check_shape(call, "boxes", boxes);
    const int64_t limit = call.integer("max_boxes");
    if (limit < 0) fail("'max_boxes' is {}; expected no negative number", limit);
    boxes[axis] = scores[axis] = limit;
    Types types{
        {call.type("boxes").dtype, boxes}, {call.type("scores").dtype, scores}, {DType::kInt32, {boxes[0], limit}}};
    if (call.opset() < 17) types.push_back({DType::kInt32, {boxes[0]}});
    return types;
  }

  /// Writes the indices of at most `limit` of `count` boxes to `chosen`, best first, and returns how many there are.
  static int64_t choose(const Call& call, const Table& boxes, const Table& scores, int64_t count, int64_t limit,
                        int32_t* chosen) {
    thread_local Buffer scratch;
    auto* kept = reinterpret_cast<BoundingBox*>(scratch.reserve(count * (sizeof(BoundingBox) + 3 * sizeof(Word))));
    auto* best = reinterpret_cast<float*>(kept + count);
    auto* labels = reinterpret_cast<int32_t*>(best + count);
    int32_t* order = labels + count;
    for (int64_t box = 0; box < count; ++box) {
      best[box] = -std::numeric_limits<float>::infinity();
      labels[box] = 0;
      for (int32_t label = 0; label < scores.features; ++label) {
        if (scores.at(box, label) > best[box]) {
          best[box] = scores.at(box, label);
          labels[box] = label;
        }
      }
    }
    kernels::sort_along({}, TensorRef::dense(DType::kFp32, {count}, best), 0, count, false, nullptr, order);

    auto overlap = static_cast<float>(call.number("iou_threshold"));
    // In Apple's tests of iOS 17, boxes that overlap by exactly the threshold are suppressed too.
    if (call.opset() >= 17) overlap = std::nextafter(overlap, 0.0F);
    const double lowest = call.number("score_threshold");
    const bool per_class = call.flag("per_class_suppression");
    int64_t found = 0;
    for (const int32_t index : std::span(order, count)) {
      // As in Apple's tests, the best box stays even if its score is too low.
      if (found == limit || (found > 0 && best[index] < lowest)) break;
      StopCheck::poll();
      const BoundingBox box = BoundingBox::around(boxes.at(index, 0), boxes.at(index, 1), boxes.at(index, 2),
                                                  boxes.at(index, 3), per_class ? labels[index] : 0);
      if (std::any_of(kept, kept + found, [&](const BoundingBox& better) { return better.suppresses(box, overlap); }))
        continue;
      kept[found] = box;
      chosen[found++] = index;
    }
    return found;
  }

  static void run(const Call& call, Outputs out) {
    const int axis = box_axis(call);
    const Operand& boxes = call.tensor("boxes");
    const Operand& scores = call.tensor("scores");
    const int64_t limit = out[2].shape[1];
    fill_with(call.context(), 0, out[0]);
    fill_with(call.context(), 0, out[1]);
    fill_with(call.context(), static_cast<Word>(-1), out[2]);
    for (int64_t image = 0; image < boxes.shape[0]; ++image) {
      const auto table = [&](const TensorRef& tensor) {
        return Table{tensor.floats() + image * tensor.shape.count(1, 3), tensor.strides[axis], tensor.strides[3 - axis],
                     tensor.shape[3 - axis]};
      };
      int32_t* chosen = out[2].ints() + image * limit;
      const int64_t found = choose(call, table(boxes), table(scores), boxes.shape[axis], limit, chosen);
      for (const auto& [from, to] : {std::pair{table(boxes), table(out[0])}, {table(scores), table(out[1])}}) {
        for (int64_t i = 0; i < found; ++i) {
          for (int64_t feature = 0; feature < from.features; ++feature) to.at(i, feature) = from.at(chosen[i], feature);
        }
      }
      if (out.size() > 3) out[3].ints()[image] = static_cast<int32_t>(found);
    }
  }
};

}  // namespace

Family suppression_ops() { return family<NonMaximumSuppression>(); }

}  // namespace milrun::ops
