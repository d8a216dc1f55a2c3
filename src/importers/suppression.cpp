#include "importers/suppression.h"

#include <algorithm>

#include "formats/checked_growth.h"
#include "formats/interface.h"

namespace milrun::importers {
namespace {

// The field numbers of NonMaximumSuppression.proto.
enum Field : std::uint8_t {
  kOnlyField = 1,
  kPickTop = 1,
  kStringLabels = 100,
  kIntegerLabels,
  kIouThreshold = 110,
  kConfidenceThreshold,
  kConfidenceInput = 200,
  kCoordinatesInput,
  kIouThresholdInput,
  kConfidenceThresholdInput,
  kConfidenceOutput = 210,
  kCoordinatesOutput,
};

constexpr int kFirstOpset = 15;

Feature described_as(const std::vector<Feature>& features, std::string_view name) {
  const auto found = std::ranges::find(features, name, &Feature::name);
  if (found == features.end() || found->dtype == DType::kString) fail("it does not describe the array '{}'", name);
  return *found;
}

/// An output's description can ask for a fixed number of boxes, or for a range.
DimRange allowed_rows(const Feature& output) {
  if (!output.ranges.empty()) return output.ranges[0];
  return !output.shape.empty() && output.shape[0] > 0 ? DimRange{output.shape[0], output.shape[0]} : DimRange{};
}

std::optional<Classes> read_classes(const formats::ProtoMessage& message) {
  Classes classes{.labels_are_integers = message.case_of({kStringLabels, kIntegerLabels}) == kIntegerLabels,
                  .scores_output = std::string(message.text(kConfidenceOutput))};
  if (classes.labels_are_integers) {
    for (const int64_t label : message.message(kIntegerLabels).integers(kOnlyField))
      formats::append_checked(classes.labels, std::to_string(label));
  } else {
    for (const formats::ProtoMessage& label : message.message(kStringLabels).messages(kOnlyField))
      formats::append_checked(classes.labels, label.bytes());
  }
  if (classes.labels.empty()) return {};
  return classes;
}

}  // namespace

ir::Program read_suppression(const formats::ProtoMessage& message, const formats::FunctionDescription& described) {
  ir::Function function;
  function.info.name = "main";
  function.info.classes = read_classes(message);
  function.opset = kFirstOpset;
  ir::Op op{.kind = "suppress_boxes"};
  const auto add_param = [&](const char* param, std::string_view name, const TensorType& type) {
    function.body.params.push_back(function.add_value(std::string(name), {type}));
    op.set_arg(param, function.body.params.back());
  };

  DimRange rows;
  const auto add_table = [&](const char* param, int input_field, int output_field, int64_t known_columns) {
    const Feature input = described_as(described.inputs, message.text(input_field));
    const Feature output = described_as(described.outputs, message.text(output_field));
    add_param(param, input.name,
              {DType::kFp32, Shape::filled(std::max<int>(Shape::of(input.shape).rank(), 2), kUnknownDim)});
    const bool has_columns = !input.shape.empty() && input.shape.back() > 0 && input.ranges.empty();
    const Shape shape{kUnknownDim, has_columns ? input.shape.back() : known_columns};
    op.outputs.push_back(
        function.add_value(output.name, {{is_float(output.dtype) ? output.dtype : DType::kFp32, shape}}));
    const DimRange allowed = allowed_rows(output);
    rows.low = std::max(rows.low, allowed.low);
    if (allowed.high >= 0) rows.high = allowed.high;
  };
  add_table("confidence", kConfidenceInput, kConfidenceOutput, kUnknownDim);
  add_table("coordinates", kCoordinatesInput, kCoordinatesOutput, 4);

  std::map<std::string_view, double> defaults;
  const auto add_threshold = [&](const char* param, int value_field, int input_field) {
    const std::vector<double> stored = message.doubles(value_field);
    const double value = stored.empty() ? 0 : stored.back();
    const std::string_view name = message.text(input_field);
    if (name.empty()) return op.set_arg(param, function.add_constant(make_float(static_cast<float>(value))));
    add_param(param, name, {DType::kFp64, {}});
    defaults[name] = value;
  };
  add_threshold("iou_threshold", kIouThreshold, kIouThresholdInput);
  add_threshold("confidence_threshold", kConfidenceThreshold, kConfidenceThresholdInput);

  const auto row_count = [&](int64_t count) {
    return function.add_constant(
        make_int(static_cast<int32_t>(count < 0 ? INT32_MAX : std::min<int64_t>(count, INT32_MAX))));
  };
  op.set_arg("min_rows", row_count(rows.low));
  op.set_arg("max_rows", row_count(rows.high));
  op.set_arg("per_class", function.add_constant(make_bool(message.message(kPickTop).integer(kOnlyField) != 0)));
  function.body.results = op.outputs;
  function.body.ops.push_back(std::move(op));
  formats::derive_interface(function);
  for (const auto& [name, value] : defaults) formats::find_feature(function.info.inputs, name)->default_value = value;

  ir::Program program;
  program.functions.push_back(std::move(function));
  return program;
}

}  // namespace milrun::importers
