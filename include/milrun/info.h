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

/// An input, output or state of a function.
struct Feature {
  std::string name;
  std::string description;
  DType dtype = DType::kFp32;
  /// The default shape. A dimension that is known only after a call is -1.
  std::vector<std::int64_t> shape;
  /// One per dimension if the input takes a range of shapes.
  std::vector<DimRange> ranges;
  /// The allowed shapes, if the input takes a list of them.
  std::vector<std::vector<std::int64_t>> enumerated_shapes;
  /// Set if the input may be left out: it is then filled with this value.
  std::optional<double> default_value;
};

struct FunctionInfo {
  std::string name;
  std::string opset;  ///< Such as "ios18".
  std::vector<Feature> inputs;
  std::vector<Feature> outputs;
  std::vector<Feature> states;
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
