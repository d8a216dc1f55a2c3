// Measures candidates against a reference: their outputs over all samples, and their layers over a few.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnose/compare/comparison.h"
#include "diagnose/compare/labels.h"
#include "diagnose/samples.h"
#include "milrun/model.h"

namespace milrun::diagnose {

/// A model, or tensors that were saved.
struct Side {
  std::string name;  ///< For the report.
  std::string path;  ///< Of a model.
  size_t saved_count = 0;
  /// The saved tensors of one sample.
  std::function<TensorMap(size_t index)> saved;

  bool is_model() const { return !saved; }
};

struct CompareOptions {
  /// It gives the function, the threads, the device and the random weights.
  Options model;
  /// Without one, the figures are of fp32, so that only weights and ops differ, and the times are of `auto`.
  std::optional<Precision> precision;
  /// Without one, the reference follows a `precision` of fp32 or fp16, unless it is a candidate too.
  std::optional<Precision> reference_precision;
  Labels labels;
  /// For a model that does not name its classes.
  std::vector<std::string> class_names;
  /// Whether an output of that name holds class scores, if the caller can tell. Otherwise its ops decide.
  std::function<std::optional<bool>(const std::string& output)> holds_scores;
  /// For a detector: the boxes in the outputs of a call, each as a row of its centre, size and class.
  std::function<Tensor(const TensorMap& outputs)> read_boxes;
  std::optional<double> min_snr_db;
  std::optional<double> min_agreement;  ///< From 0 to 1.
  /// On how many samples the layers of two models are studied.
  size_t layer_samples = 8;
  std::function<bool()> cancelled;
  Progress progress;
};

/// The first side is the reference. Each candidate must be a model if that is not, and share a tensor with it.
Comparison compare(std::span<const Side> sides, const Samples& samples, const CompareOptions& options);

}  // namespace milrun::diagnose
