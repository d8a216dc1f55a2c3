#include "diagnose/compare/output_meter.h"

#include <algorithm>
#include <tuple>

#include "diagnose/report_text.h"
#include "formats/mil_names.h"

namespace milrun::diagnose {
namespace {

/// The worst row of a batch, or else the whole call. The tensors are widened, and differ at most in axes of size 1.
WorstSample worst_part(const InputSet& inputs, const Tensor& expected, const Tensor& got, WorstSample whole) {
  const int64_t rows = got.shape().empty() ? 1 : got.shape()[0];
  const auto has_those_rows = [&](const TensorMap::Entry& input) {
    return !input.second.shape().empty() && input.second.shape()[0] == rows;
  };
  if (rows < 2 || std::ranges::none_of(inputs.tensors, has_those_rows)) return whole;
  const int64_t length = got.size() / rows;
  const auto row_of = [&](const Tensor& tensor, int64_t row) {
    const auto* bytes = static_cast<const std::byte*>(tensor.data());
    return TensorRef::dense(tensor.dtype(), Shape{length}, bytes + row * (tensor.size_bytes() / rows));
  };
  int64_t worst = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const std::optional<double> snr_db = measure(row_of(expected, row), row_of(got, row)).snr_db();
    if (row == 0 || snr_db < whole.snr_db) std::tie(worst, whole.snr_db) = std::pair(row, snr_db);
  }
  whole.name = fmt::format("{}{}row {}", inputs.name, inputs.name.empty() ? "" : ", ", worst);
  return whole;
}

}  // namespace

OutputMeter::Tally& OutputMeter::tally_of(const std::string& name) {
  const auto found = std::ranges::find(tallies_, name, [](const Tally& tally) { return tally.output.site.name; });
  if (found != tallies_.end()) return *found;
  tallies_.emplace_back().output.site = {"output", name};
  return tallies_.back();
}

const AnswerRule* OutputMeter::rule_for(const std::string& name, bool is_single) const {
  for (const AnswerRule& rule : rules_.outputs) {
    if (formats::as_mil_name(rule.output) == formats::as_mil_name(name)) return &rule;
  }
  return is_single && rules_.output_names.size() == 1 && !rules_.outputs.empty() ? rules_.outputs.data() : nullptr;
}

void OutputMeter::add(const InputSet& inputs, const TensorMap& expected, TensorMap got) {
  Share boxes;
  if (rules_.boxes) boxes = match_boxes(*rules_.boxes, expected, got);
  if (rules_.read_boxes) boxes = match_read_boxes(rules_, expected, got);
  // Two conversions often differ in the name of their only output.
  const bool is_single = expected.size() == 1 && got.size() == 1;
  for (const auto& [name, tensor] : expected) {
    if (!is_single && find_counterpart(got, name) == nullptr) missing_.insert(name);
  }
  for (const auto& [name, tensor] : got) {
    const Tensor* wanted = is_single ? &expected.begin()->second : find_counterpart(expected, name);
    if (wanted == nullptr) {
      extra_.insert(name);
      continue;
    }
    Tally& tally = tally_of(name);
    OutputComparison& output = tally.output;
    const AnswerRule* rule = rule_for(name, is_single);
    const bool has_texts = wanted->dtype() == DType::kString || tensor.dtype() == DType::kString;
    output.holds_choices = has_texts || (rule != nullptr && rule->kind == AnswerRule::Kind::kChoices);
    output.holds_boxes = rules_.boxes && (name == rules_.boxes->confidence || name == rules_.boxes->coordinates);

    Share agreement = output.holds_boxes || rules_.read_boxes ? boxes : Share();
    if (rule != nullptr) agreement = agreement_of(answers_of(*rule, *wanted), answers_of(*rule, tensor));
    output.agreement.merge(agreement);
    tally.is_guess = rule != nullptr && rule->is_guess;
    WorstSample own{.name = inputs.name, .agreement = agreement.fraction()};
    if (has_texts) {
      const bool is_same = wanted->dtype() == tensor.dtype() && std::ranges::equal(wanted->strings(), tensor.strings());
      if (rule == nullptr && !is_same) output.mismatch = "other texts";
    } else if (const Tensor wide_wanted = widened(*wanted), wide_got = widened(tensor);
               const auto difference = output.add(view_of(wide_wanted), view_of(wide_got))) {
      if (difference->count == 0) continue;
      if (!output.holds_choices) own.snr_db = difference->snr_db();
      if (!output.holds_choices && !output.holds_boxes) own = worst_part(inputs, wide_wanted, wide_got, own);
      tally.cosines += difference->cosine().value_or(0);
      ++tally.calls;
    }
    if (!output.worst || std::tie(own.snr_db, own.agreement) < std::tie(output.worst->snr_db, output.worst->agreement))
      output.worst = std::move(own);
  }
}

void OutputMeter::finish(Candidate& candidate) && {
  for (auto& [output, cosines, calls, is_guess] : tallies_) {
    if (is_guess && output.mismatch.empty() && !could_be_logits(output.values)) output.agreement = {};
    if (output.snr_db() && !output.holds_choices && calls > 0) output.cosine = cosines / static_cast<double>(calls);
    candidate.outputs.push_back(std::move(output));
  }
  candidate.missing.assign(missing_.begin(), missing_.end());
  extra_.merge(missing_);
  candidate.unmatched.assign(extra_.begin(), extra_.end());
}

AccuracyMeter::AccuracyMeter(const Labels& labels, const AnswerRules& rules, size_t sides, size_t samples)
    : labels_(labels), samples_(samples), used_(sides), shares_(sides) {
  if (labels.values.empty() || (labels.are_folders && rules.outputs.empty())) return;
  if (rules.outputs.empty()) {
    fail_input("{}: no output of the model has a score for each class, so labels cannot be used; add --no-labels",
               labels.source);
  }
  const AnswerRule& rule = rules.outputs.front();
  const std::vector<std::string>& class_names = rules.class_names;
  // An argmax does not show how many classes it chose from.
  const int64_t count = rule.classes > 0 ? rule.classes : class_names.empty() ? INT32_MAX : std::ssize(class_names);
  if (!class_names.empty() && std::ssize(class_names) != count) {
    const std::string cause = fmt::format("there are {} names of classes, and the output '{}' has {} scores",
                                          class_names.size(), rule.output, count);
    if (!labels.are_folders) fail_input("{}", cause);
    matched_.note = fmt::format("There is no accuracy, since {}.", cause);
    return;
  }
  if (labels.values.size() < samples) fail_for_count(samples);
  matched_ = match_labels(labels, class_names, count);
  if (!matched_.classes.empty()) rule_ = &rule;
}

void AccuracyMeter::add(size_t side, const TensorMap& outputs) {
  if (rule_ == nullptr) return;
  const Tensor* scores = outputs.size() == 1 ? &outputs.begin()->second : find_counterpart(outputs, rule_->output);
  const std::vector<int64_t> answers = scores != nullptr ? answers_of(*rule_, *scores) : std::vector<int64_t>();
  // A folder can label a photo, but not each of its pixels.
  if (labels_.are_folders && answers.size() != 1) return;
  if (labels_.values.size() == samples_ && answers.size() > 1) fail_for_count(answers.size() * samples_);
  for (const int64_t answer : answers) {
    if (used_[side] == matched_.classes.size()) fail_for_count(std::max(used_[side] + 1, answers.size() * samples_));
    const std::vector<int64_t>& right = matched_.classes[used_[side]++];
    if (!right.empty()) shares_[side].merge({std::ranges::find(right, answer) != right.end() ? 1 : 0, 1});
  }
}

Share AccuracyMeter::finish(size_t side) const {
  if (used_[side] != 0 && used_[side] != matched_.classes.size()) fail_for_count(used_[side]);
  return shares_[side];
}

void AccuracyMeter::fail_for_count(size_t answers) const {
  fail_input("{} has {}, and the model gives {} for {}", labels_.source, counted(std::ssize(labels_.values), "label"),
             counted(answers, "answer"), counted(samples_, "input set"));
}

}  // namespace milrun::diagnose
