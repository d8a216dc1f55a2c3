#include "core/dtype.h"

#include <array>

#include "core/checked.h"

namespace milrun {
namespace {

struct Traits {
  std::string_view name;
  int bits;
};

// In the order of the enumeration.
constexpr std::array<Traits, 22> kTraits{{
    {"bool", 8},      {"string", 0},  {"fp16", 16},   {"fp32", 32},   {"fp64", 64},  {"bf16", 16},
    {"fp8e4m3fn", 8}, {"fp8e5m2", 8}, {"int4", 4},    {"int8", 8},    {"int16", 16}, {"int32", 32},
    {"int64", 64},    {"uint1", 1},   {"uint2", 2},   {"uint3", 3},   {"uint4", 4},  {"uint6", 6},
    {"uint8", 8},     {"uint16", 16}, {"uint32", 32}, {"uint64", 64},
}};
static_assert(kTraits.size() == static_cast<size_t>(DType::kUint64) + 1);

}  // namespace

std::string_view to_string(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kTraits.size(); ++i) {
    if (kTraits[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

int bits_of(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)).bits; }

int64_t stored_bytes(DType dtype, int64_t count) { return checked_add(checked_mul(count, bits_of(dtype)), 7) / 8; }

std::optional<DType> unsigned_dtype(int bits) {
  for (auto i = static_cast<size_t>(DType::kUint1); i < kTraits.size(); ++i) {
    if (kTraits[i].bits == bits) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace milrun
