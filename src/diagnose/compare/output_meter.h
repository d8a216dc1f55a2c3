// Gathers the figures of the outputs, one sample at a time.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "diagnose/compare/top1.h"

namespace milrun::diagnose {

/// One candidate against the reference.
class OutputMeter {
 public:
  /// `rules` must outlive it.
  explicit OutputMeter(const AnswerRules& rules) : rules_(rules) {}

  void add(const InputSet& inputs, const TensorMap& expected, TensorMap got);
  void finish(Candidate& candidate) &&;

 private:
  struct Tally {
    OutputComparison output;
    double cosines = 0;
    int64_t calls = 0;
    bool is_guess = false;  ///< As in its rule.
  };

  Tally& tally_of(const std::string& name);
  /// Null if that output has no answers.
  const AnswerRule* rule_for(const std::string& name, bool is_single) const;

  const AnswerRules& rules_;
  std::vector<Tally> tallies_;
  std::set<std::string> extra_;
  std::set<std::string> missing_;
};

/// All sides against the labels.
class AccuracyMeter {
 public:
  /// The arguments must outlive it. It throws if a label matches no class, or if the model has no classes.
  AccuracyMeter(const Labels& labels, const AnswerRules& rules, size_t sides, size_t samples);

  /// Each side is given the samples in order.
  void add(size_t side, const TensorMap& outputs);
  /// It throws if labels are left over.
  Share finish(size_t side) const;
  const std::string& note() const { return matched_.note; }

 private:
  [[noreturn]] void fail_for_count(size_t answers) const;

  const Labels& labels_;
  const AnswerRule* rule_ = nullptr;
  MatchedLabels matched_;
  size_t samples_;
  std::vector<size_t> used_;
  std::vector<Share> shares_;
};

}  // namespace milrun::diagnose
