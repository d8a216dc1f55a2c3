// Zip archives: zipped models and .npz files.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "formats/bundle.h"
#include "formats/byte_stream.h"

namespace milrun::formats {

bool is_zip(std::string_view bytes);

/// Reads stored and deflated entries, with the 64-bit extensions. A stored entry is served from the archive's own
/// pages, which the zip libraries have no way to do.
class ZipArchive : public Bundle {
 public:
  /// `name` is the archive's name in messages.
  ZipArchive(SharedBytes file, std::string name);

  /// The files in it, sorted, without the resource forks that macOS adds.
  std::vector<std::string> paths() const;
  std::string_view comment() const { return comment_; }

  bool has(const std::string& path) const override;
  std::string name_of(const std::string& path) const override;
  SharedBytes contents(const std::string& path) const override;
  /// For an entry that may be too large to hold.
  std::unique_ptr<ByteStream> open_stream(const std::string& path) const;

 private:
  struct Entry {
    std::uint16_t flags;
    std::uint16_t method;
    std::uint32_t crc;
    std::uint64_t packed_size;
    std::uint64_t size;
    std::uint64_t position;
  };

  void read_directory();
  const Entry& entry_at(const std::string& path) const;
  SharedBytes packed_bytes(const Entry& entry) const;
  SharedBytes extract(const Entry& entry) const;

  SharedBytes file_;
  std::string name_;
  std::string_view comment_;
  std::map<std::string, Entry> entries_;
};

/// An entry to write, whose contents are its pieces in a row.
struct ZipEntry {
  std::string path;
  std::vector<std::string_view> pieces;
};

/// Passes the bytes of an uncompressed archive to `write`, in order.
void write_zip(const std::vector<ZipEntry>& entries, std::string_view comment,
               FunctionRef<void(std::string_view)> write);

}  // namespace milrun::formats
