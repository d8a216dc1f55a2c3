#include "formats/element_packer.h"

#include <bit>
#include <cmath>

#include "core/half.h"
#include "formats/checked_growth.h"

namespace milrun::formats {
namespace {

std::uint16_t to_bfloat(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  if (std::isnan(value)) return 0x7FC0;
  return (bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16;
}

/// Tries every code: such literals are a handful of zero points at most.
std::uint8_t to_fp8(double value, float (*decode)(std::uint8_t)) {
  constexpr int kNan = 0x7F;
  if (std::isnan(value)) return kNan;
  int best = 0;
  for (int code = 1; code < kNan; ++code) {
    const double candidate = decode(code);
    if (candidate == std::abs(value) ||
        std::abs(candidate - std::abs(value)) < std::abs(decode(best) - std::abs(value))) {
      best = code;
    }
  }
  return best | (std::signbit(value) ? 0x80 : 0);
}

}  // namespace

void ElementPacker::add_float(double value) {
  switch (dtype_) {
    case DType::kFp16:
      return add_bits(double_to_half(value));
    case DType::kFp32:
      return add_bits(std::bit_cast<std::uint32_t>(static_cast<float>(value)));
    case DType::kFp64:
      return add_bits(std::bit_cast<std::uint64_t>(value));
    case DType::kBf16:
      return add_bits(to_bfloat(static_cast<float>(value)));
    case DType::kFp8E4M3:
      return add_bits(to_fp8(value, fp8_e4m3_to_float));
    case DType::kFp8E5M2:
      return add_bits(to_fp8(value, fp8_e5m2_to_float));
    default:
      fail("a constant of type {} holds a float", to_string(dtype_));
  }
}

void ElementPacker::add_integer(int64_t value) {
  if (value >= 0) return add_unsigned(value);
  if (!is_signed_integer(dtype_) || (value >> (bits_ - 1)) != -1) fail("{} cannot hold {}", to_string(dtype_), value);
  add_bits(value);
}

void ElementPacker::add_unsigned(std::uint64_t value) {
  if (!is_integer(dtype_) && dtype_ != DType::kBool) fail("a constant of type {} holds an integer", to_string(dtype_));
  const int value_bits = dtype_ == DType::kBool ? 1 : bits_ - (is_signed_integer(dtype_) ? 1 : 0);
  if (static_cast<int>(std::bit_width(value)) > value_bits) fail("{} cannot hold {}", to_string(dtype_), value);
  add_bits(value);
}

void ElementPacker::add_string(std::string value) {
  if (dtype_ != DType::kString) fail("a constant of type {} holds a string", to_string(dtype_));
  append_checked(strings_, std::move(value));
  ++count_;
}

void ElementPacker::add_bits(std::uint64_t bits) {
  const int64_t first = count_++ * bits_;
  bytes_.resize(ceil_div(first + bits_, 8));
  if (bits_ < 8) bits = (bits & ((1U << bits_) - 1)) << (first % 8);
  for (size_t byte = first / 8; byte < bytes_.size(); ++byte, bits >>= 8) bytes_[byte] |= static_cast<std::byte>(bits);
}

ConstantPtr ElementPacker::finish(const Shape& shape) && {
  if (count_ != shape.count()) fail("a constant of shape {} has {} elements", shape, count_);
  if (dtype_ == DType::kString) return make_stored({dtype_, shape}, Strings{std::move(strings_)});
  return make_constant({dtype_, shape}, std::move(bytes_));
}

}  // namespace milrun::formats
