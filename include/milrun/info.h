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
};

struct ModelInfo {
  std::vector<FunctionInfo> functions;  ///< The default function comes first.
  std::map<std::string, std::string> metadata;
  /// Bytes of constants per storage form, such as "fp16" or "2-bit palette". Shared weights count once.
  std::map<std::string, std::int64_t> weight_bytes;
};

}  // namespace milrun
