#include "core/file_version.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <vector>

#include "core/descriptor.h"

namespace milrun {

std::string file_version(int descriptor) {
  constexpr off_t kPages = 16;
  constexpr off_t kPageBytes = 4096;
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) return "";
  const off_t stride = std::max(kPageBytes, (status.st_size - kPageBytes) / (kPages - 1));
  uLong checksum = 0;
  for (off_t offset = 0; offset < status.st_size; offset += stride) {
    Bytef page[kPageBytes];
    checksum = crc32(checksum, page, std::max<ssize_t>(pread(descriptor, page, sizeof page, offset), 0));
  }
  return fmt::format("{}@{}.{}#{:x}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec, checksum);
}

std::string file_version(const std::filesystem::path& path) {
  // To open a named pipe and close it again would end its writer.
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return "";
  return file_version(Descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)).number());
}

std::string file_checksum(int descriptor) {
  std::vector<Bytef> block(1 << 17);
  uLong checksum = 0;
  off_t size = 0;
  for (ssize_t count = 0; (count = pread(descriptor, block.data(), block.size(), size)) > 0; size += count)
    checksum = crc32(checksum, block.data(), count);
  return fmt::format("{}#{:x}", size, checksum);
}

}  // namespace milrun
