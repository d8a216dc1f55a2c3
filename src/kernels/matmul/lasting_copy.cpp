#include "kernels/matmul/lasting_copy.h"

#include <algorithm>
#include <utility>

#include "core/buffer.h"
#include "core/checked.h"

namespace milrun::kernels {

std::shared_ptr<std::byte> lasting_copy(std::span<const std::byte> bytes) {
  constexpr int64_t kChunk = int64_t{8} << 20;
  // A tiny model should not pay for clearing a huge page.
  constexpr int64_t kLeastToOpen = int64_t{64} << 10;
  constexpr int64_t kCacheLine = 64;
  thread_local std::weak_ptr<Buffer> open_chunk;
  thread_local int64_t used = 0;

  const int64_t size = round_up(std::ssize(bytes), kCacheLine);
  std::shared_ptr<Buffer> chunk = size <= kChunk / 4 && used + size <= kChunk ? open_chunk.lock() : nullptr;
  const bool is_shared = chunk != nullptr || (size >= kLeastToOpen && size <= kChunk / 4);
  if (chunk == nullptr) {
    chunk = std::make_shared<Buffer>(is_shared ? kChunk : size);
    if (is_shared) {
      open_chunk = chunk;
      used = 0;
    }
  }
  std::byte* copy = chunk->as<std::byte>() + (is_shared ? std::exchange(used, used + size) : 0);
  std::ranges::copy(bytes, copy);
  return {chunk, copy};
}

}  // namespace milrun::kernels
