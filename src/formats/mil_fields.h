// The field numbers of MIL.proto, by message.
#pragma once

#include <cstdint>
#include <utility>

#include "milrun/dtype.h"

namespace milrun::formats::mil_fields {

// clang-format off
struct ProgramField { enum : std::uint8_t { kVersion = 1, kFunctions }; };
struct FunctionField { enum : std::uint8_t { kInputs = 1, kOpset, kSpecializations }; };
struct BlockField { enum : std::uint8_t { kInputs = 1, kOutputs, kOperations }; };
struct OperationField { enum : std::uint8_t { kType = 1, kInputs, kOutputs, kBlocks, kAttributes }; };
struct BindingField { enum : std::uint8_t { kName = 1, kValue }; };
struct NamedTypeField { enum : std::uint8_t { kName = 1, kType }; };
struct TypeField { enum : std::uint8_t { kTensor = 1, kList, kTuple, kDictionary, kState }; };
struct ListTypeField { enum : std::uint8_t { kElement = 1, kLength }; };
struct DictionaryTypeField { enum : std::uint8_t { kKey = 1, kValue }; };
struct TensorTypeField { enum : std::uint8_t { kDataType = 1, kRank, kDimensions }; };
struct DimensionField { enum : std::uint8_t { kConstant = 1, kUnknown }; };
struct ValueField { enum : std::uint8_t { kType = 2, kImmediate, kBlob = 5 }; };
struct ImmediateField { enum : std::uint8_t { kTensor = 1, kList = 3 }; };
struct BlobField { enum : std::uint8_t { kFileName = 1, kOffset }; };
struct ElementsField { enum : std::uint8_t { kFloats = 1, kInts, kBools, kStrings, kLongInts, kDoubles, kBytes }; };
// clang-format on
/// The only field of the many messages that wrap one value or one repeated field.
inline constexpr int kContents = 1;

inline constexpr std::pair<int, DType> kDataTypes[] = {
    {1, DType::kBool},     {2, DType::kString},  {10, DType::kFp16},   {11, DType::kFp32},   {12, DType::kFp64},
    {13, DType::kBf16},    {21, DType::kInt8},   {22, DType::kInt16},  {23, DType::kInt32},  {24, DType::kInt64},
    {25, DType::kInt4},    {31, DType::kUint8},  {32, DType::kUint16}, {33, DType::kUint32}, {34, DType::kUint64},
    {35, DType::kUint4},   {36, DType::kUint2},  {37, DType::kUint1},  {38, DType::kUint6},  {39, DType::kUint3},
    {40, DType::kFp8E4M3}, {41, DType::kFp8E5M2}};

}  // namespace milrun::formats::mil_fields
