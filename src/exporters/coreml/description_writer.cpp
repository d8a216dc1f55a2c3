#include "exporters/coreml/description_writer.h"

#include <algorithm>
#include <map>
#include <vector>

#include "formats/proto_fields.h"
#include "formats/protobuf.h"

namespace milrun::exporters::coreml {
namespace {

using namespace formats;
using namespace formats::fields;

ProtoBuilder range_message(DimRange range) {
  return ProtoBuilder().integer(RangeField::kLow, range.low).integer(RangeField::kHigh, range.high);
}

ProtoBuilder array_message(const Feature& feature) {
  const auto* type = std::ranges::find(kArrayTypes, feature.dtype, &std::pair<int, DType>::second);
  if (type == std::end(kArrayTypes)) {
    fail("'{}' is {}; Core ML's inputs and outputs are fp16, fp32, fp64, int8 or int32", feature.name,
         to_string(feature.dtype));
  }
  ProtoBuilder array;
  if (Shape::of(feature.shape).is_static()) array.integers(ArrayField::kShape, feature.shape);
  array.integer(ArrayField::kDataType, type->first);

  ProtoBuilder allowed;
  for (const auto& shape : feature.enumerated_shapes)
    allowed.message(kContents, ProtoBuilder().integers(kContents, shape));
  for (const DimRange range : feature.ranges) allowed.message(kContents, range_message(range));
  if (!allowed.bytes().empty())
    array.message(feature.ranges.empty() ? ArrayField::kEnumerated : ArrayField::kRanges, allowed);

  if (!feature.default_value) return array;
  const double value = *feature.default_value;
  if (feature.dtype == DType::kFp64) return array.fixed64(ArrayField::kDoubleDefault, value);
  if (is_float(feature.dtype)) return array.fixed32(ArrayField::kFloatDefault, static_cast<float>(value));
  if (!(value >= INT32_MIN && value <= INT32_MAX) || value != static_cast<int32_t>(value)) {
    fail("'{}' holds integers, and its default value is {}", feature.name, value);
  }
  return array.integer(ArrayField::kIntDefault, static_cast<int32_t>(value));
}

ProtoBuilder image_message(const Feature& feature) {
  constexpr int kHeightAxis = 2;
  constexpr int kWidthAxis = 3;
  const auto size_message = [](const std::vector<int64_t>& shape) {
    return ProtoBuilder()
        .integer(ImageField::kWidth, std::max<int64_t>(shape[kWidthAxis], 0))
        .integer(ImageField::kHeight, std::max<int64_t>(shape[kHeightAxis], 0));
  };
  ProtoBuilder image = size_message(feature.shape);
  image.integer(ImageField::kColorSpace,
                std::ranges::find(kColorSpaces, feature.color, &std::pair<int, ColorLayout>::second)->first);
  ProtoBuilder allowed;
  for (const auto& shape : feature.enumerated_shapes) allowed.message(kContents, size_message(shape));
  if (!feature.enumerated_shapes.empty()) return image.message(ImageField::kEnumerated, allowed);
  if (feature.ranges.empty()) return image;
  allowed.message(ImageField::kWidth, range_message(feature.ranges[kWidthAxis]));
  allowed.message(ImageField::kHeight, range_message(feature.ranges[kHeightAxis]));
  return image.message(ImageField::kRanges, allowed);
}

ProtoBuilder tensor_feature_type(const Feature& feature) {
  ProtoBuilder type;
  if (feature.color == ColorLayout::kNone) {
    type.message(FeatureTypeField::kArray, array_message(feature));
  } else {
    type.message(FeatureTypeField::kImage, image_message(feature));
  }
  if (feature.default_value) type.integer(FeatureTypeField::kIsOptional, 1);
  return type;
}

void add_features(ProtoBuilder& message, const FunctionFields& fields, const FunctionInfo& function) {
  const auto add = [&](int field, const Feature& feature, const ProtoBuilder& type) {
    ProtoBuilder described;
    described.text(FeatureField::kName, feature.name).text(FeatureField::kDescription, feature.description);
    message.message(field, described.message(FeatureField::kType, type));
  };
  for (const Feature& input : function.inputs) add(fields.inputs, input, tensor_feature_type(input));
  for (const Feature& state : function.states) {
    add(fields.states, state,
        ProtoBuilder().message(FeatureTypeField::kState, ProtoBuilder().message(kContents, array_message(state))));
  }
  for (const Feature& output : function.outputs) {
    if (!function.classes || output.name != function.classes->scores_output) {
      add(fields.outputs, output, tensor_feature_type(output));
      continue;
    }
    const bool has_integers = function.classes->labels_are_integers;
    add(fields.outputs, {.name = function.classes->label_output},
        ProtoBuilder().message(has_integers ? FeatureTypeField::kInt64 : FeatureTypeField::kString, {}));
    add(fields.outputs, output,
        ProtoBuilder().message(FeatureTypeField::kDictionary,
                               ProtoBuilder().message(has_integers ? KeyField::kInt64 : KeyField::kString, {})));
    message.text(fields.label_output, function.classes->label_output).text(fields.scores_output, output.name);
  }
}

ProtoBuilder metadata_message(std::map<std::string, std::string> metadata) {
  ProtoBuilder message;
  for (const auto& [number, key] : kMetadataFields) {
    if (const auto entry = metadata.extract(key)) message.text(number, entry.mapped());
  }
  for (const auto& [key, value] : metadata) message.entry(kUserDefined, key, value);
  return message;
}

}  // namespace

bool needs_function_list(const ir::Program& program) {
  return program.functions.size() > 1 || program.functions[0].info.name != "main";
}

std::string write_description(const ir::Program& program) {
  ProtoBuilder message;
  if (needs_function_list(program)) {
    for (const ir::Function& function : program.functions) {
      ProtoBuilder described;
      add_features(described.text(kContents, function.info.name), kInFunction, function.info);
      message.message(DescriptionField::kFunctions, described);
    }
    message.text(DescriptionField::kDefaultFunction, program.functions[0].info.name);
  } else {
    add_features(message, kInModel, program.functions[0].info);
  }
  return message.message(DescriptionField::kMetadata, metadata_message(program.metadata)).bytes();
}

}  // namespace milrun::exporters::coreml
