// A model's answers: the best class of each row or position, or the boxes that a detector has kept.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/compare/compare.h"
#include "diagnose/compare/compared_model.h"
#include "passes/class_scores.h"

namespace milrun::diagnose {

/// How to read the answers of one output.
struct AnswerRule : passes::ClassScores {
  std::string output;
  /// Set if the output holds the labels themselves, as that of a tabular classifier does.
  std::vector<std::string> labels;
};

/// The outputs of a suppression stage.
struct BoxOutputs {
  std::string confidence;
  std::string coordinates;
};

struct AnswerRules {
  std::vector<AnswerRule> outputs;  ///< The first is the one that labels are for.
  std::optional<BoxOutputs> boxes;
  /// As in CompareOptions, for a detector without a suppression stage.
  std::function<Tensor(const TensorMap& outputs)> read_boxes;
  std::vector<std::string> class_names;
  std::vector<std::string> output_names;  ///< With those that have no answers.
};

/// A tabular classifier declares no classes, so its rules take the outputs of one call, which `probe` makes.
AnswerRules find_answer_rules(const ComparedModel& model, const CompareOptions& options,
                              FunctionRef<TensorMap()> probe);

/// It equals no answer, not even itself.
inline constexpr std::int64_t kNoAnswer = INT64_MIN;

/// The best class of each row or position; kNoAnswer where a score is NaN. None if no axis has the rule's size.
std::vector<std::int64_t> answers_of(const AnswerRule& rule, const Tensor& output);

Share agreement_of(const std::vector<std::int64_t>& expected, const std::vector<std::int64_t>& got);

/// The share of both sides' boxes for which the other has one of the same class that overlaps it by half. If all have
/// one, the rows of `got` are put in the order of `expected`, since two near scores may swap.
Share match_boxes(const BoxOutputs& names, const TensorMap& expected, TensorMap& got);

/// The same share for the boxes that the rules' `read_boxes` finds.
Share match_read_boxes(const AnswerRules& rules, const TensorMap& expected, const TensorMap& got);

/// Whether the reference's values could be logits. Sizes, prices and coordinates are never negative, or are large.
bool could_be_logits(const Difference& values);

}  // namespace milrun::diagnose
