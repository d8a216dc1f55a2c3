#include "core/buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "core/error.h"

namespace milrun {
namespace {

constexpr std::size_t kCacheLine = 64;
constexpr std::size_t kHugePage = std::size_t{2} << 20;

}  // namespace

void check_allocation(std::size_t bytes) {
  static const auto physical = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  if (bytes > physical) {
    fail_environment("a tensor needs {} MB, and this machine has {} MB of memory", bytes >> 20, physical >> 20);
  }
}

void Buffer::Free::operator()(std::byte* data) const { std::free(data); }

void Buffer::grow(std::size_t bytes) {
  check_allocation(bytes);
  // Growing by a quarter keeps a sequence that lengthens with every call from allocating on every call.
  const std::size_t wanted = std::max({bytes, capacity() + capacity() / 4, kCacheLine});
  data_.reset();
  const std::size_t alignment = wanted >= kHugePage ? kHugePage : kCacheLine;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, wanted) != 0) {
    fail_environment("out of memory: cannot allocate {} MB", wanted >> 20);
  }
  if (alignment == kHugePage) madvise(memory, wanted / kHugePage * kHugePage, MADV_HUGEPAGE);
  data_ = {static_cast<std::byte*>(memory), Free{wanted}};
}

}  // namespace milrun
