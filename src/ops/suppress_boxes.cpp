// The non-maximum suppression stage of a detector's pipeline.
#include <algorithm>

#include "core/stop_check.h"
#include "ops/bounding_box.h"
#include "ops/op.h"

namespace milrun::ops {
namespace {

struct Candidate {
  int64_t row;
  int64_t label;
  float score;
};

// suppress_boxes(confidence [boxes, classes], coordinates [boxes, 4], ...): the rows of the boxes that no better box
// overlaps, best first, padded with zeros to `min_rows`.
struct SuppressBoxes {
  static constexpr std::string_view name = "suppress_boxes";
  static constexpr int since = kInternalOp;
  static constexpr Param params[] = {
      {"confidence", kFloat}, {"coordinates", kFloat}, {"iou_threshold", kFloat}, {"confidence_threshold", kFloat},
      {"per_class", kBool},   {"min_rows", kInt},      {"max_rows", kInt}};
  static constexpr Properties properties = {
      .traits = kRanks | kCostly, .flops = flops_per_input<1>, .regions = needs_everything, .bound = unbounded};
  static constexpr int64_t kCoordinates = 4;

  /// The boxes that reach the confidence threshold, best first.
  static std::vector<Candidate> candidates(const Call& call) {
    const std::span<const float> scores = call.floats("confidence");
    const int64_t classes = call.shape("confidence").back();
    const auto threshold = static_cast<float>(call.number("confidence_threshold"));
    std::vector<Candidate> found;
    for (int64_t row = 0; row * classes < std::ssize(scores); ++row) {
      const std::span<const float> box = scores.subspan(row * classes, classes);
      const auto best = std::ranges::max_element(box);
      if (*best >= threshold) found.push_back({row, best - box.begin(), *best});
    }
    std::ranges::sort(found, [](const Candidate& a, const Candidate& b) {
      return a.score != b.score ? a.score > b.score : a.row < b.row;
    });
    return found;
  }

  static std::vector<Candidate> survivors(const Call& call) {
    const float* boxes = call.floats("coordinates").data();
    const auto threshold = static_cast<float>(call.number("iou_threshold"));
    const bool per_class = call.flag("per_class");
    const int64_t max_rows = call.integer("max_rows");
    const auto box_of = [&](const Candidate& candidate) {
      const float* row = boxes + candidate.row * kCoordinates;
      return BoundingBox::around(row[0], row[1], row[2], row[3], per_class ? static_cast<int32_t>(candidate.label) : 0);
    };
    std::vector<Candidate> kept;
    for (const Candidate& candidate : candidates(call)) {
      if (std::ssize(kept) >= max_rows) break;
      StopCheck::poll();
      const bool is_suppressed = std::ranges::any_of(
          kept, [&](const Candidate& better) { return box_of(better).suppresses(box_of(candidate), threshold); });
      if (!is_suppressed) kept.push_back(candidate);
    }
    return kept;
  }

  static Types infer(const Call& call) {
    const Shape& scores = call.shape("confidence");
    const Shape& boxes = call.shape("coordinates");
    if (scores.rank() < 2 || boxes.rank() < 2 || scores.back() == 0 || boxes.back() != kCoordinates ||
        scores.count() / scores.back() != boxes.count() / kCoordinates) {
      fail("the confidences are {} and the coordinates {}; expected [boxes, classes] and [boxes, 4]", scores, boxes);
    }
    const int64_t rows = std::max<int64_t>(std::ssize(survivors(call)), call.integer("min_rows"));
    return {{DType::kFp32, {rows, scores.back()}}, {DType::kFp32, {rows, kCoordinates}}};
  }

  static void run(const Call& call, Outputs out) {
    const std::vector<Candidate> kept = survivors(call);
    const auto copy_rows = [&](const Operand& from, const Operand& to) {
      const int64_t width = to.shape.back();
      float* next = to.floats();
      for (const Candidate& box : kept) next = std::copy_n(from.floats() + box.row * width, width, next);
      std::fill(next, to.floats() + to.count(), 0.0F);
    };
    copy_rows(call.tensor("confidence"), out[0]);
    copy_rows(call.tensor("coordinates"), out[1]);
  }
};

}  // namespace

Family suppress_boxes_ops() { return family<SuppressBoxes>(); }

}  // namespace milrun::ops
