// The field numbers and codes of a description, from Model.proto and FeatureTypes.proto.
#pragma once

#include <cstdint>
#include <utility>

#include "milrun/info.h"

namespace milrun::formats::description_fields {

// clang-format off
struct DescriptionField { enum : std::uint8_t { kFunctions = 20, kDefaultFunction, kMetadata = 100 }; };
struct FeatureField { enum : std::uint8_t { kName = 1, kDescription, kType }; };
struct TypeField { enum : std::uint16_t { kInt64 = 1, kDouble, kString, kImage, kArray, kDictionary, kSequence, kState, kIsOptional = 1000 }; };
struct KeyField { enum : std::uint8_t { kInt64 = 1, kString }; };
struct ArrayField { enum : std::uint8_t { kShape = 1, kDataType, kEnumerated = 21, kRanges = 31, kIntDefault = 41, kFloatDefault = 51, kDoubleDefault = 61 }; };
struct ImageField { enum : std::uint8_t { kWidth = 1, kHeight, kColorSpace, kEnumerated = 21, kRanges = 31 }; };
struct RangeField { enum : std::uint8_t { kLow = 1, kHigh }; };
// clang-format on
inline constexpr int kContents = 1;
inline constexpr int kUserDefined = 100;

/// A function has the same parts in a `FunctionDescription` as in a `ModelDescription`, under other numbers.
struct FunctionFields {
  int inputs, outputs, states, label_output, scores_output;
};
inline constexpr FunctionFields kInModel{1, 10, 13, 11, 12};
inline constexpr FunctionFields kInFunction{2, 3, 6, 4, 5};

inline constexpr std::pair<int, DType> kArrayTypes[] = {{65552, DType::kFp16},
                                                        {65568, DType::kFp32},
                                                        {65600, DType::kFp64},
                                                        {131080, DType::kInt8},
                                                        {131104, DType::kInt32}};

inline constexpr std::pair<int, ColorLayout> kColorSpaces[] = {
    {10, ColorLayout::kGray}, {20, ColorLayout::kRgb}, {30, ColorLayout::kBgr}, {40, ColorLayout::kGrayFloat}};

/// The metadata that has fields of its own, under milrun's keys for it.
inline constexpr std::pair<int, const char*> kMetadataFields[] = {
    {1, "description"}, {2, "version"}, {3, "author"}, {4, "license"}};

}  // namespace milrun::formats::description_fields
