#include "formats/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <filesystem>

#include "core/buffer.h"
#include "core/place.h"
#include "formats/byte_reader.h"

namespace milrun::formats {
namespace {

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";
constexpr size_t kLocatorBytes = 20;
constexpr size_t kEndBytes = 22;
constexpr U16 kExtra64 = 1;
/// In a 32-bit field, it says that the value is among the 64-bit extensions.
constexpr U32 kSee64 = 0xFFFFFFFF;
constexpr U16 kEncryptedFlag = 1;
constexpr U16 kUtf8Flag = 0x800;
constexpr U16 kStored = 0;
constexpr U16 kDeflated = 8;
constexpr int kMaxFolderDepth = 32;
constexpr U64 kMaxDeflateRatio = 1032;

void expect(ByteReader& reader, std::string_view signature) {
  if (reader.take(signature.size()) != signature)
    fail("the zip archive is damaged: a header is not where it should be");
}

U32 crc_of(std::string_view bytes, U32 crc = 0) {
  return bytes.empty() ? crc : crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

std::string normal_path(const std::string& path) { return std::filesystem::path(path).lexically_normal().string(); }

/// The fields that did not fit in 32 bits, which are listed in this order.
void read_extensions(std::string_view extra, std::initializer_list<U64*> fields) {
  for (ByteReader blocks(extra); blocks.remaining() >= 2 * sizeof(U16);) {
    const auto id = blocks.read<U16>();
    ByteReader block(blocks.take(blocks.read<U16>()));
    for (U64* field : fields) {
      if (id == kExtra64 && *field == kSee64) *field = block.read<U64>();
    }
  }
}

SharedBytes inflate_all(std::string_view packed, U64 size) {
  const auto buffer = std::make_shared<Buffer>(size);
  z_stream stream = {};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) fail_environment("out of memory");
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = buffer->as<Bytef>();
  int status = Z_OK;
  while (status == Z_OK) {
    // zlib counts the bytes of one call in 32 bits.
    stream.avail_in = std::min<U64>(packed.size() - stream.total_in, kSee64);
    stream.avail_out = std::min<U64>(size - stream.total_out, kSee64);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  const bool is_whole = status == Z_STREAM_END && stream.total_out == size;
  inflateEnd(&stream);
  if (!is_whole) fail("the zip archive is damaged: the entry does not decompress");
  return {{buffer->data(), size}, buffer};
}

template <class... Fields>
std::string pack(std::string_view signature, Fields... fields) {
  std::string bytes(signature);
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof(fields)), ...);
  return bytes;
}

}  // namespace

bool is_zip(std::string_view bytes) {
  return bytes.starts_with(kLocalHeader) || bytes.starts_with(kEnd) || bytes.starts_with(kEnd64);
}

ZipArchive::ZipArchive(SharedBytes file, std::string name) : file_(std::move(file)), name_(std::move(name)) {
  at_place(name_, [&] { read_directory(); });
}

void ZipArchive::read_directory() {
  const std::string_view bytes = file_.text();
  const size_t tail = bytes.size() - std::min<size_t>(bytes.size(), kEndBytes + UINT16_MAX);
  const size_t end_in_tail = bytes.substr(tail).rfind(kEnd);
  if (end_in_tail == std::string_view::npos)
    fail("the zip archive is cut short: it has no directory; download it again");
  const size_t end = tail + end_in_tail;
  ByteReader record(bytes, end + 10);
  U64 count = record.read<U16>();
  record.take(sizeof(U32));
  U64 start = record.read<U32>();
  comment_ = record.take(record.read<U16>());
  if (end >= kLocatorBytes && bytes.substr(end - kLocatorBytes).starts_with(kEnd64Locator)) {
    ByteReader record64(bytes, ByteReader(bytes, end - kLocatorBytes + 8).read<U64>());
    expect(record64, kEnd64);
    record64.take(28);
    count = record64.read<U64>();
    record64.take(sizeof(U64));
    start = record64.read<U64>();
  }

  for (ByteReader directory(bytes, start); count > 0; --count) {
    Entry entry = {};
    expect(directory, kDirectoryEntry);
    directory.take(4);  // Versions.
    entry.flags = directory.read<U16>();
    entry.method = directory.read<U16>();
    directory.take(4);  // Time and date.
    entry.crc = directory.read<U32>();
    entry.packed_size = directory.read<U32>();
    entry.size = directory.read<U32>();
    const auto path_bytes = directory.read<U16>();
    const auto extra_bytes = directory.read<U16>();
    const auto comment_bytes = directory.read<U16>();
    directory.take(8);  // Disk and attributes.
    entry.position = directory.read<U32>();
    std::string path(directory.take(path_bytes));
    read_extensions(directory.take(extra_bytes), {&entry.size, &entry.packed_size, &entry.position});
    directory.take(comment_bytes);

    std::ranges::replace(path, '\\', '/');
    if (path.ends_with('/') && (path == "/" || stays_inside(path))) continue;
    if (!stays_inside(path)) fail("the zip path '{}' leaves the bundle", path);
    if (std::ranges::count(path, '/') > kMaxFolderDepth)
      fail("a zip path is more than {} folders deep", kMaxFolderDepth);
    if (path.starts_with("__MACOSX/") || fmt::format("/{}", path).find("/._") != std::string::npos) continue;
    entries_[normal_path(path)] = entry;
  }
}

std::vector<std::string> ZipArchive::paths() const {
  std::vector<std::string> paths;
  paths.reserve(entries_.size());
  for (const auto& entry : entries_) paths.push_back(entry.first);
  return paths;
}

bool ZipArchive::has(const std::string& path) const { return entries_.contains(normal_path(path)); }

std::string ZipArchive::name_of(const std::string& path) const { return without_slash(name_ + "/" + path); }

const ZipArchive::Entry& ZipArchive::entry_at(const std::string& path) const {
  const auto entry = entries_.find(normal_path(path));
  if (entry == entries_.end()) fail("{} is missing", name_of(path));
  return entry->second;
}

SharedBytes ZipArchive::contents(const std::string& path) const {
  const Entry& entry = entry_at(path);
  return at_place(name_of(path), [&] { return extract(entry); });
}

std::unique_ptr<ByteStream> ZipArchive::open_stream(const std::string& path) const {
  const Entry& entry = entry_at(path);
  const SharedBytes packed = at_place(name_of(path), [&] { return packed_bytes(entry); });
  return entry.method == kStored ? stream_of(packed, entry.crc) : inflating_stream_of(packed, entry.size, entry.crc);
}

SharedBytes ZipArchive::packed_bytes(const Entry& entry) const {
  if ((entry.flags & kEncryptedFlag) != 0) fail("the entry is encrypted; unzip the archive first");
  if (entry.method != kStored && entry.method != kDeflated) {
    fail("the entry is compressed by method {}, and milrun reads only deflate; unzip the archive first", entry.method);
  }
  ByteReader reader(file_.text(), entry.position);
  expect(reader, kLocalHeader);
  reader.take(22);  // What the directory says too.
  const auto path_bytes = reader.read<U16>();
  reader.take(path_bytes + reader.read<U16>());
  const std::string_view packed = reader.take(entry.packed_size);
  if (entry.method == kDeflated && entry.size / kMaxDeflateRatio > packed.size())
    fail("the zip archive is damaged: {} bytes cannot hold {}", packed.size(), entry.size);
  return {std::as_bytes(std::span(packed)), file_.owner};
}

SharedBytes ZipArchive::extract(const Entry& entry) const {
  SharedBytes file = packed_bytes(entry);
  if (entry.method == kDeflated) file = inflate_all(file.text(), entry.size);
  if (crc_of(file.text()) != entry.crc) {
    fail("the zip archive is damaged: the entry's checksum is wrong");
  }
  return file;
}

void write_zip(const std::vector<ZipEntry>& entries, std::string_view comment,
               FunctionRef<void(std::string_view)> write) {
  // Every size goes in the 64-bit extensions, so that there is one layout.
  constexpr U16 kVersion = 45;
  constexpr U16 kFirstDate = 0x21;
  std::string directory;
  U64 position = 0;
  for (const ZipEntry& entry : entries) {
    if (entry.path.size() > UINT16_MAX)
      fail_input("a name of {} bytes is too long for a zip archive", entry.path.size());
    U64 size = 0;
    U32 crc = 0;
    for (const std::string_view piece : entry.pieces) {
      size += piece.size();
      crc = crc_of(piece, crc);
    }
    const std::string fields = pack("", kVersion, kUtf8Flag, kStored, U16{0}, kFirstDate, crc, kSee64, kSee64,
                                    static_cast<U16>(entry.path.size()));
    const std::string header = fmt::format("{}{}{}{}{}", kLocalHeader, fields, pack("", U16{20}), entry.path,
                                           pack("", kExtra64, U16{16}, size, size));
    directory += fmt::format("{}{}{}{}{}", pack(kDirectoryEntry, kVersion), fields,
                             pack("", U16{28}, U16{0}, U16{0}, U16{0}, U32{0}, kSee64), entry.path,
                             pack("", kExtra64, U16{24}, size, size, position));
    write(header);
    std::ranges::for_each(entry.pieces, write);
    position += header.size() + size;
  }
  const U64 count = entries.size();
  write(directory);
  write(pack(kEnd64, U64{44}, kVersion, kVersion, U32{0}, U32{0}, count, count, U64{directory.size()}, position));
  write(pack(kEnd64Locator, U32{0}, U64{position + directory.size()}, U32{1}));
  write(pack(kEnd, U32{0}, kSee64, kSee64, kSee64, static_cast<U16>(comment.size())));
  write(comment);
}

}  // namespace milrun::formats
