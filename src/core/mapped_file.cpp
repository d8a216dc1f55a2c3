#include "core/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

#include "core/error.h"
#include "core/file_mapping.h"
#include "core/memory.h"

namespace milrun {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  fail_environment("cannot read {}: {}", path.string(), cause);
}

}  // namespace

SharedBytes SharedBytes::own(std::vector<std::byte> bytes) {
  struct Owner {
    MemoryCharge charge;
    std::vector<std::byte> bytes;
  };
  const auto owner = std::make_shared<const Owner>(Owner{MemoryCharge(bytes.size()), std::move(bytes)});
  return {owner->bytes, owner};
}

SharedBytes map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!file.is_open()) fail_to_read(path);

  struct stat status = {};
  if (fstat(file.number(), &status) != 0) fail_to_read(path);
  if (!S_ISREG(status.st_mode)) {
    fail_environment("cannot read {}: it is {}", path.string(),
                     S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
  }
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return SharedBytes::own({});

  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED && errno == ENOMEM)
    fail_environment("{}: out of memory: cannot map its {} MB{}", path.string(), size >> 20, system_limit_note());
  if (address == MAP_FAILED) fail_to_read(path);
  return {{static_cast<const std::byte*>(address), size},
          FileMapping::adopt(path.string(), std::move(file), status, address)};
}

}  // namespace milrun
