// The heads of detectors that give their scores and their boxes as two outputs.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "tasks/text/token_inputs.h"
#include "tasks/vision/detector_head.h"

namespace milrun::tasks {
namespace {

struct OutputPair {
  /// The two matrices, which must have the same rows.
  std::pair<OutputMatrix, OutputMatrix> read(const TensorMap& outputs) const {
    std::pair both(OutputMatrix(outputs, scores, -1), OutputMatrix(outputs, boxes, 4));
    if (both.first.rows() != both.second.rows()) {
      fail("its output '{}' has {} rows, and '{}' has {}; expected a row in each for each box", scores,
           both.first.rows(), boxes, both.second.rows());
    }
    return both;
  }

  std::string scores;
  std::string boxes;
  std::int64_t columns = 0;  ///< Of the scores.
};

/// The first two outputs that `accepts(scores, boxes)` takes, among those whose shapes suit.
template <class Accepts>
std::optional<OutputPair> find_output_pair(const HeadClues& clues, const Accepts& accepts) {
  for (const Feature& scores : clues.outputs) {
    for (const Feature& boxes : clues.outputs) {
      const auto of_scores = MatrixShape::of(scores.shape);
      const auto of_boxes = MatrixShape::of(boxes.shape);
      if (&scores != &boxes && of_scores && of_boxes && of_boxes->columns == 4 && of_scores->rows == of_boxes->rows &&
          accepts(scores.name, boxes.name))
        return OutputPair{scores.name, boxes.name, std::max<std::int64_t>(of_scores->columns, 0)};
    }
  }
  return std::nullopt;
}

class ConfidenceHead : public DetectorHead {
 public:
  explicit ConfidenceHead(OutputPair pair) : pair_(std::move(pair)) {}

  std::vector<Proposal> propose(const PhotoCall& call, float least) const override {
    const auto [scores, boxes] = pair_.read(call.outputs);
    // Vision wants fractions of the frame, but a suppression stage takes pixels as well.
    const Size scale = boxes.farthest_centre() > 2 ? Size{1, 1} : call.placement.frame;
    const std::int64_t classes = class_count > 0 ? std::min(class_count, scores.columns()) : scores.columns();
    std::vector<Proposal> proposals;
    for (std::int64_t row = 0; row < scores.rows(); ++row) {
      Proposal box = boxes.centred_box(row, scale);
      box.class_index = scores.best_of(row, 0, classes);
      box.score = scores.at(row, box.class_index);
      if (box.score > least) proposals.push_back(box);
    }
    return proposals;
  }

 private:
  OutputPair pair_;
};

class DetrHead : public DetectorHead {
 public:
  explicit DetrHead(OutputPair pair) : pair_(std::move(pair)) {}

  /// DETR has a softmax, whose last class means "no object". Its successors judge each class alone.
  std::vector<Proposal> propose(const PhotoCall& call, float least) const override {
    const auto [logits, boxes] = pair_.read(call.outputs);
    const std::int64_t classes = std::min(class_count, logits.columns());
    std::vector<Proposal> proposals;
    for (std::int64_t row = 0; row < logits.rows(); ++row) {
      Proposal box = boxes.centred_box(row, call.placement.frame);
      const auto offer = [&](std::int64_t class_index, float score) {
        box.class_index = class_index;
        box.score = score;
        if (score > least) proposals.push_back(box);
      };
      if (logits.columns() > classes) {
        const std::int64_t best = logits.best_of(row, 0, classes);
        float sum = 0;
        for (std::int64_t i = 0; i < logits.columns(); ++i) sum += std::exp(logits.at(row, i) - logits.at(row, best));
        offer(best, 1 / sum);
      } else {
        for (std::int64_t i = 0; i < classes; ++i) offer(i, 1 / (1 + std::exp(-logits.at(row, i))));
      }
    }
    return proposals;
  }

 private:
  OutputPair pair_;
};

}  // namespace

std::unique_ptr<DetectorHead> find_confidence_head(const HeadClues& clues) {
  const bool has_stage = std::ranges::any_of(
      clues.info.stages, [](const StageInfo& stage) { return stage.kind.ends_with("suppression"); });
  const bool is_yolo = is_ultralytics(clues.info);
  // With four classes, only the names or the order tell the two outputs apart.
  std::optional<OutputPair> pair = find_output_pair(clues, [&](const std::string& scores, const std::string& boxes) {
    return (clues.function.classes && clues.function.classes->scores_output == scores && has_stage) ||
           (mentions(scores, {"confidence"}) && mentions(boxes, {"coordinates"}));
  });
  if (!pair && (has_stage || is_yolo)) pair = find_output_pair(clues, [](auto&&...) { return true; });
  if (!pair) return nullptr;

  auto head = std::make_unique<ConfidenceHead>(*pair);
  // Ultralytics pads the scores with zeros, to a multiple of 80 classes.
  const bool is_padded = is_yolo && clues.class_count > 0 && clues.class_count < pair->columns;
  head->class_count = is_padded ? clues.class_count : pair->columns;
  if (is_yolo || !has_stage) {
    head->min_score = kYoloMinScore;
    head->suppression.max_kept = kYoloMaxDetections;
  }
  if (!has_stage) head->suppression.iou = kYoloIou;
  return head;
}

std::unique_ptr<DetectorHead> find_detr_head(const HeadClues& clues) {
  const std::optional<OutputPair> pair =
      find_output_pair(clues, [](const std::string& scores, const std::string& boxes) {
        return mentions(scores, {"logits"}) && mentions(boxes, {"pred_boxes"});
      });
  if (!pair) return nullptr;
  if (clues.class_count == 0 || (clues.class_count != pair->columns && clues.class_count != pair->columns - 1)) {
    fail_input(
        "its output '{}' has {} scores for each box, of which the last may mean 'no object', and {} classes are "
        "named; put its config.json beside it, or name the classes with --classes",
        pair->scores, pair->columns, clues.class_count);
  }
  auto head = std::make_unique<DetrHead>(*pair);
  head->class_count = clues.class_count;
  head->min_score = 0.5;  // As in transformers' post_process_object_detection.
  return head;
}

}  // namespace milrun::tasks
