// Debian 12's libstdc++.a calls arc4random for std::random_device. That one function would raise the glibc that the
// wheels need from 2.34 to 2.36, and so shut out Ubuntu 22.04. The linker sends its calls here.
#include <unistd.h>

#include <cstdint>
#include <cstdlib>

// NOLINTNEXTLINE(readability-identifier-naming, bugprone-reserved-identifier): the linker chooses the name
extern "C" std::uint32_t __wrap_arc4random() {
  std::uint32_t value = 0;
  if (getentropy(&value, sizeof value) != 0) std::abort();  // As glibc's does.
  return value;
}
