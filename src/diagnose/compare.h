// Two models, or a model and saved tensors, tensor by tensor.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "diagnose/difference.h"
#include "diagnose/runner.h"
#include "diagnose/site.h"

namespace milrun::diagnose {

/// A model; or tensors that were saved, one map for each input set.
struct Side {
  std::string name;  ///< The path.
  std::vector<TensorMap> saved;

  bool is_model() const { return saved.empty(); }
};

/// An op whose weights differ between the models.
struct LayerChange {
  Difference weights;  ///< The error of its largest weight that differs.
  double reference_bits = 0;
  double tested_bits = 0;  ///< As stored, per weight.
  /// The error of the op's result if no other op had the tested weights.
  Difference alone;
};

struct TensorComparison {
  Site site;
  Difference values;
  /// Set in place of `values` if the shapes differ by more than axes of size 1.
  std::string mismatch;
  double fall_db = 0;
  std::optional<LayerChange> layer;
};

struct Comparison {
  std::string reference;
  std::string tested;
  size_t input_sets = 0;
  std::vector<TensorComparison> outputs;
  std::vector<TensorComparison> tensors;  ///< The inner ones, in the program's order.
  /// The outputs and saved tensors that have no counterpart.
  std::vector<std::string> unmatched;
};

/// Runs the models op by op, in fp16 if `options` says so and otherwise in fp32. At least one side is a model. It
/// throws if the two have no tensor in common.
Comparison compare(const Side& reference, const Side& tested, std::span<const InputSet> input_sets,
                   const Options& options, const std::function<bool()>& cancelled = {});

std::vector<std::string> to_lines(const Comparison& comparison);
std::string to_json(const Comparison& comparison);

}  // namespace milrun::diagnose
