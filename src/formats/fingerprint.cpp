#include "formats/fingerprint.h"

#include "core/mapped_file.h"

namespace milrun::formats {
namespace {

constexpr size_t kSampledBytes = 256;

/// FNV-1a
std::uint64_t hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xCBF29CE484222325U;
  for (const unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001B3U;
  return hash;
}

}  // namespace

std::uint64_t fingerprint(const ir::Program& program) {
  std::uint64_t sum = 0;
  for (const ir::Function& function : program.functions) {
    ir::for_each_op(function.body, [&](const ir::Op& op) { sum += hash_of(op.kind); });
    for (const ir::Value& value : function.values) {
      const Dense* dense = value.constant ? value.constant->as<Dense>() : nullptr;
      if (dense != nullptr && (dense->blob || is_float(value.type.dtype))) {
        sum += hash_of(text_of(dense->bytes).substr(0, kSampledBytes));
      }
    }
  }
  return sum;
}

}  // namespace milrun::formats
