// What `compare` finds. comparison_text.cpp, comparison_json.cpp and comparison_html.cpp give it its three forms.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "diagnose/difference.h"
#include "diagnose/site.h"
#include "milrun/model.h"

namespace milrun::diagnose {

/// So many out of so many.
struct Share {
  int64_t hits = 0;
  int64_t total = 0;

  void merge(const Share& other) {
    hits += other.hits;
    total += other.total;
  }
  std::optional<double> fraction() const {
    return total > 0 ? std::optional(static_cast<double>(hits) / static_cast<double>(total)) : std::nullopt;
  }
};

/// An op whose weights differ between the models.
struct LayerChange {
  Difference weights;  ///< The error of its largest weight that differs.
  double reference_bits = 0;
  double tested_bits = 0;  ///< As stored, per weight.
  /// The error of the op's result if no other op had the tested weights.
  Difference alone;
  /// The accuracy of the model's outputs if only that weight were the tested one. Empty if it was not tried.
  std::optional<double> output_snr_db;
};

struct TensorComparison {
  Site site;
  Difference values;
  /// Set if the shapes have differed by more than axes of size 1. `values` then leaves those calls out.
  std::string mismatch;
  double fall_db = 0;
  std::optional<LayerChange> layer;

  /// Empty after a NaN, an infinity on one side, or a mismatch.
  std::optional<double> snr_db() const { return mismatch.empty() ? values.snr_db() : std::nullopt; }
  /// Adds one call, and returns its own difference unless the shapes do not match.
  std::optional<Difference> add(const TensorRef& reference, const TensorRef& tested);
};

struct WorstSample {
  std::string name;
  std::optional<double> snr_db;
  std::optional<double> agreement;
};

struct OutputComparison : TensorComparison {
  /// It holds indices or labels, whose differences have no size.
  bool holds_choices = false;
  /// It has a row for each box that a detector found.
  bool holds_boxes = false;
  std::optional<double> cosine;  ///< The mean over the samples.
  Share agreement;
  std::optional<WorstSample> worst;
};

/// A weight, and what its change costs.
struct CostlyLayer {
  std::string weight;  ///< The name of its op in the reference.
  Site site;           ///< The first op that reads it.
  LayerChange change;
  double share = 0;         ///< Of the sum of the errors that the layers cause one by one.
  int64_t extra_bytes = 0;  ///< What sparing it adds.
};

/// The few layers that cost most, and how to spare them.
struct Sparing {
  std::vector<CostlyLayer> layers;
  /// They cost as much, but sparing them would undo too much of the compression.
  std::vector<CostlyLayer> too_large;
  size_t changed_layers = 0;
  size_t tried_layers = 0;
  size_t samples = 0;
  /// The accuracy of the outputs on those samples with all the changed weights, and with `layers` spared.
  double snr_db_before = 0;
  double snr_db_after = 0;
  /// Python for coremltools. Empty unless the candidate is the reference with compressed weights.
  std::vector<std::string> code;
};

/// What is known of the reference too.
struct Measured {
  std::string name;
  // These are empty for saved tensors.
  std::optional<int64_t> size_bytes;
  std::optional<double> call_ms;
  Precision precision = Precision::kFp32;
  Precision timed_precision = Precision::kAuto;
  Share accuracy;
};

struct Candidate : Measured {
  std::vector<OutputComparison> outputs;
  std::vector<TensorComparison> tensors;  ///< The inner ones, in the program's order.
  size_t tensor_samples = 0;              ///< How many samples those were measured on.
  /// The outputs and saved tensors that have no counterpart.
  std::vector<std::string> unmatched;
  /// Those of them that are outputs of the reference, and that this model lacks.
  std::vector<std::string> missing;
  Sparing sparing;
  /// Why it does not pass the limits, such as "its agreement of 91.0% is below 95%".
  std::vector<std::string> failures;

  // Each of these is that of the output for which it is worst.

  /// Null if no output has an accuracy in dB.
  const OutputComparison* least_accurate() const;
  std::optional<double> snr_db() const;
  std::optional<double> cosine() const;
  Share agreement() const;
  std::optional<WorstSample> worst() const;
};

struct Comparison {
  Measured reference;
  std::vector<Candidate> candidates;
  size_t input_sets = 0;
  int threads = 0;
  std::string device;
  std::optional<double> min_snr_db;
  std::optional<double> min_agreement;
  /// What the reader should know, such as how the labels were taken.
  std::vector<std::string> notes;

  bool has_limits() const { return min_snr_db || min_agreement; }
  size_t count_failed() const;
};

/// Why the candidate does not pass the comparison's limits. What could not be measured does not pass.
std::vector<std::string> judge(const Candidate& candidate, const Comparison& comparison);

std::vector<std::string> to_lines(const Comparison& comparison);
std::string to_json(const Comparison& comparison);
/// One page that needs no other file and runs no script.
std::string to_html(const Comparison& comparison);

}  // namespace milrun::diagnose
