#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "milrun/dtype.h"

namespace milrun {

std::optional<DType> parse_dtype(std::string_view name);

/// The stored width: 8 for bool, 0 for string.
int bits_of(DType dtype);

/// The size of `count` elements packed without padding.
std::int64_t stored_bytes(DType dtype, std::int64_t count);

constexpr bool is_float(DType dtype) { return dtype >= DType::kFp16 && dtype <= DType::kFp8E5M2; }
constexpr bool is_integer(DType dtype) { return dtype >= DType::kInt4; }
constexpr bool is_signed_integer(DType dtype) { return dtype >= DType::kInt4 && dtype <= DType::kInt64; }

/// The unsigned type of that width, if MIL has one.
std::optional<DType> unsigned_dtype(int bits);

}  // namespace milrun
