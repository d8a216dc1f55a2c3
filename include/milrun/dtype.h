#pragma once

#include <cstdint>
#include <string_view>

#include "milrun/export.h"

namespace milrun {

/// The element types of MIL.
enum class DType : std::uint8_t {
  kBool,
  kString,
  kFp16,
  kFp32,
  kFp64,
  kBf16,
  kFp8E4M3,
  kFp8E5M2,
  kInt4,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint1,
  kUint2,
  kUint3,
  kUint4,
  kUint6,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
};

/// MIL's spelling, such as "fp16".
MILRUN_API std::string_view to_string(DType dtype);

}  // namespace milrun
