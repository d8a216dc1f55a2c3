// The description in Model.proto and FeatureTypes.proto.
#include "formats/description.h"
#include "formats/interface.h"

namespace milrun::formats {
namespace {

// clang-format off
struct DescriptionField { enum : std::uint8_t { kFunctions = 20, kDefaultFunction, kMetadata = 100 }; };
struct FeatureField { enum : std::uint8_t { kName = 1, kDescription, kType }; };
struct TypeField { enum : std::uint16_t { kInt64 = 1, kDouble, kImage = 4, kArray, kState = 8, kIsOptional = 1000 }; };
struct ArrayField { enum : std::uint8_t { kShape = 1, kDataType, kEnumerated = 21, kRanges = 31, kIntDefault = 41, kFloatDefault = 51, kDoubleDefault = 61 }; };
struct ImageField { enum : std::uint8_t { kWidth = 1, kHeight, kColorSpace, kEnumerated = 21, kRanges = 31 }; };
struct RangeField { enum : std::uint8_t { kLow = 1, kHigh }; };
// clang-format on
constexpr int kContents = 1;
constexpr int kUserDefined = 100;

/// A function has the same parts in a `FunctionDescription` as in a `ModelDescription`, under other numbers.
struct FunctionFields {
  int inputs, outputs, states, label_output, scores_output;
};
constexpr FunctionFields kInModel{1, 10, 13, 11, 12};
constexpr FunctionFields kInFunction{2, 3, 6, 4, 5};

DimRange read_range(const ProtoMessage& range) {
  return {range.integer(RangeField::kLow), range.integer(RangeField::kHigh)};
}

DType array_dtype(int64_t code) {
  switch (code) {
    case 65552:
      return DType::kFp16;
    case 65600:
      return DType::kFp64;
    case 131080:
      return DType::kInt8;
    case 131104:
      return DType::kInt32;
    default:
      return DType::kFp32;
  }
}

void read_array(const ProtoMessage& array, Feature& feature) {
  feature.dtype = array_dtype(array.integer(ArrayField::kDataType));
  feature.shape = array.integers(ArrayField::kShape);
  for (const ProtoMessage& shape : array.message(ArrayField::kEnumerated).messages(kContents)) {
    feature.enumerated_shapes.push_back(shape.integers(kContents));
  }
  for (const ProtoMessage& range : array.message(ArrayField::kRanges).messages(kContents)) {
    feature.ranges.push_back(read_range(range));
  }
  if (feature.shape.empty()) feature.shape.assign(feature.ranges.size(), kUnknownDim);
  if (feature.shape.empty() && !feature.enumerated_shapes.empty()) feature.shape = feature.enumerated_shapes.front();

  if (!feature.default_value) return;
  feature.default_value = static_cast<double>(array.integer(ArrayField::kIntDefault));
  for (const float value : array.floats(ArrayField::kFloatDefault)) feature.default_value = value;
  for (const double value : array.doubles(ArrayField::kDoubleDefault)) feature.default_value = value;
}

ColorLayout color_layout(int64_t code) {
  switch (code) {
    case 10:
      return ColorLayout::kGray;
    case 20:
      return ColorLayout::kRgb;
    case 30:
      return ColorLayout::kBgr;
    case 40:
      return ColorLayout::kGrayFloat;
    default:
      fail("an image has the unknown colour space {}", code);
  }
}

void read_image(const ProtoMessage& image, Feature& feature) {
  feature.color = color_layout(image.integer(ImageField::kColorSpace));
  feature.dtype = feature.color == ColorLayout::kGrayFloat ? DType::kFp16 : DType::kFp32;
  const int64_t channels = channels_of(feature.color);
  const auto shape_of = [&](const ProtoMessage& size) {
    return std::vector<int64_t>{1, channels, size.integer(ImageField::kHeight), size.integer(ImageField::kWidth)};
  };
  feature.shape = shape_of(image);
  for (const ProtoMessage& size : image.message(ImageField::kEnumerated).messages(kContents)) {
    feature.enumerated_shapes.push_back(shape_of(size));
  }
  if (!image.has(ImageField::kRanges)) return;
  const ProtoMessage ranges = image.message(ImageField::kRanges);
  feature.ranges = {{1, 1},
                    {channels, channels},
                    read_range(ranges.message(ImageField::kHeight)),
                    read_range(ranges.message(ImageField::kWidth))};
}

Feature read_feature(const ProtoMessage& message) {
  Feature feature{.name = std::string(message.text(FeatureField::kName)),
                  .description = std::string(message.text(FeatureField::kDescription)),
                  .dtype = DType::kString};
  const ProtoMessage type = message.message(FeatureField::kType);
  if (type.integer(TypeField::kIsOptional) != 0) feature.default_value = 0;
  if (type.has(TypeField::kInt64)) feature.dtype = DType::kInt64;
  if (type.has(TypeField::kDouble)) feature.dtype = DType::kFp64;
  if (type.has(TypeField::kImage)) read_image(type.message(TypeField::kImage), feature);
  if (type.has(TypeField::kArray)) read_array(type.message(TypeField::kArray), feature);
  if (type.has(TypeField::kState)) read_array(type.message(TypeField::kState).message(kContents), feature);
  return feature;
}

FunctionDescription read_function(const ProtoMessage& message, const FunctionFields& fields) {
  FunctionDescription function;
  for (const ProtoMessage& input : message.messages(fields.inputs)) function.inputs.push_back(read_feature(input));
  for (const ProtoMessage& output : message.messages(fields.outputs)) function.outputs.push_back(read_feature(output));
  for (const ProtoMessage& state : message.messages(fields.states)) function.states.push_back(read_feature(state));
  function.classes.label_output = message.text(fields.label_output);
  function.classes.scores_output = message.text(fields.scores_output);
  return function;
}

}  // namespace

ModelDescription read_description(const ProtoMessage& message) {
  ModelDescription description;
  for (const ProtoMessage& function : message.messages(DescriptionField::kFunctions)) {
    description.functions.push_back(read_function(function, kInFunction));
    description.functions.back().name = function.text(kContents);
  }
  if (description.functions.empty()) description.functions.push_back(read_function(message, kInModel));
  description.default_function = message.text(DescriptionField::kDefaultFunction);

  const ProtoMessage metadata = message.message(DescriptionField::kMetadata);
  for (const auto& [key, value] : metadata.map(kUserDefined)) description.metadata.emplace(key, value.bytes());
  int number = 0;
  for (const char* key : {"description", "version", "author", "license"}) {
    if (const std::string_view value = metadata.text(++number); !value.empty())
      description.metadata.emplace(key, value);
  }
  return description;
}

}  // namespace milrun::formats
