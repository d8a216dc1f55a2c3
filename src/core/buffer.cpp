#include "core/buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "core/memory.h"

namespace milrun {

void check_allocation(std::size_t bytes) { const MemoryCharge trial(bytes); }

void Buffer::Free::operator()(std::byte* data) const {
  std::free(data);
  refund_memory(bytes);
}

void Buffer::grow(std::size_t bytes) {
  const std::size_t needed = std::max(bytes, kCacheLine);
  // Growing by a quarter keeps a sequence that lengthens with every call from allocating on every call.
  const std::size_t ample = std::max(needed, capacity() + capacity() / 4);
  data_.reset();
  const std::size_t wanted = has_room_for(ample) ? ample : needed;
  const std::size_t alignment = wanted >= kHugePage ? kHugePage : kCacheLine;
  void* memory = allocate_charged(wanted, [&] {
    void* block = nullptr;
    return posix_memalign(&block, alignment, wanted) == 0 ? block : nullptr;
  });
  if (alignment == kHugePage) madvise(memory, wanted / kHugePage * kHugePage, MADV_HUGEPAGE);
  data_ = {static_cast<std::byte*>(memory), Free{wanted}};
}

}  // namespace milrun
