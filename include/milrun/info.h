#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "milrun/dtype.h"

namespace milrun {

/// The sizes that one dimension may take, both ends included.
struct DimRange {
  std::int64_t low = 0;
  std::int64_t high = -1;  ///< Negative means no limit.
};

/// What the channels of an image's tensor hold. The tensor is [1, channels, height, width].
enum class ColorLayout : std::uint8_t {
  kNone,       ///< Not an image.
  kGray,       ///< One channel, from 0 to 255.
  kRgb,        ///< Three channels, from 0 to 255.
  kBgr,        ///< The same, with blue first.
  kGrayFloat,  ///< One channel of any values.
};

enum class FeatureKind : std::uint8_t {
  kArray,       ///< An array or an image.
  kScalar,      ///< One double, int64 or string.
  kDictionary,  ///< Doubles, by keys that are strings or int64.
  kSequence,    ///< Any number of strings or int64.
};

/// An input, output or state of a function.
struct Feature {
  std::string name;
  std::string description;
  DType dtype = DType::kFp32;
  /// The default shape. A dimension that is known only after a call is -1.
  std::vector<std::int64_t> shape;
  /// One per dimension if the input takes a range of shapes.
  std::vector<DimRange> ranges;
  /// The allowed shapes, if the input takes a list of them. Where the lists of several inputs are equally long, the
  /// shapes at the same position go together.
  std::vector<std::vector<std::int64_t>> enumerated_shapes;
  /// Set if the input may be left out: it is then filled with this value.
  std::optional<double> default_value;
  ColorLayout color = ColorLayout::kNone;
  FeatureKind kind = FeatureKind::kArray;
  DType key_dtype = DType::kString;  ///< For a dictionary.
};

/// The classes that a classifier or a detector tells apart.
struct Classes {
  std::vector<std::string> labels;
  bool labels_are_integers = false;  ///< They are then written in decimal.
  /// The output tensor that has a score per class: one in all for a classifier, one per box for a detector.
  std::string scores_output;
  /// The name under which Core ML returns a classifier's best label. It is no tensor, so `outputs` lacks it.
  /// Empty for a detector.
  std::string label_output;
};

struct FunctionInfo {
  std::string name;
  std::string opset;  ///< Such as "ios18".
  std::vector<Feature> inputs;
  std::vector<Feature> outputs;
  std::vector<Feature> states;
  std::optional<Classes> classes;
  std::map<std::string, std::int64_t> op_counts;
  /// The ops of this function that milrun cannot run.
  std::vector<std::string> missing_ops;
  /// True if a call may give many rows at once. Every input then has one more axis, the first, and so has every output.
  /// This holds for tabular models, unless a feature is a sequence or a dictionary whose keys differ from row to row.
  bool takes_rows = false;
  /// True for a NeuralNetwork with the rank-5 mapping, whose arrays may also have a sequence axis and a batch axis.
  bool takes_sequences = false;
  /// By output: the kind of op that computes it, such as "softmax", not counting casts and ops that only move elements.
  std::map<std::string, std::string> last_ops;
};

/// A model, or a stage of a pipeline.
struct StageInfo {
  int depth = 0;        ///< How many pipelines it lies in.
  std::string name;     ///< Such as "stage 1.0", or the name that its pipeline gives it. Empty for the whole model.
  std::string kind;     ///< Such as "ML Program", "neural network classifier" or "tree ensemble regressor".
  std::string summary;  ///< Such as "500 trees, 31,000 nodes". It may be empty.
};

struct ModelInfo {
  std::vector<FunctionInfo> functions;  ///< The default function comes first.
  std::map<std::string, std::string> metadata;
  /// Bytes of constants per storage form, such as "fp16" or "2-bit palette". Shared weights count once.
  std::map<std::string, std::int64_t> weight_bytes;
  /// The whole model first. The stages of a pipeline follow it, depth first.
  std::vector<StageInfo> stages;
  /// The stage that milrun cannot run, and why. Empty if there is none.
  std::string refusal;
};

}  // namespace milrun
