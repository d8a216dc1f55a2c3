#include "formats/npy_rows.h"

#include <cstring>

#include "core/checked.h"
#include "core/place.h"

namespace milrun::formats {

std::map<std::string, std::shared_ptr<NpyRows>> NpyRows::open(const std::filesystem::path& path) {
  constexpr std::string_view kSuffix = ".npy";
  const SharedBytes file = map_file(path);
  if (is_npy(file.text())) return {{"", std::make_shared<NpyRows>(path.string(), stream_of(file))}};
  std::map<std::string, std::shared_ptr<NpyRows>> arrays;
  if (!is_zip(file.text())) return arrays;
  const ZipArchive archive(file, path.string());
  for (const std::string& entry : archive.paths()) {
    if (!entry.ends_with(kSuffix)) fail_input("{} is not a .npz file: it holds '{}'", path.string(), entry);
    arrays[entry.substr(0, entry.size() - kSuffix.size())] =
        std::make_shared<NpyRows>(archive.name_of(entry), archive.open_stream(entry));
  }
  return arrays;
}

NpyRows::NpyRows(std::string name, std::unique_ptr<ByteStream> bytes)
    : name_(std::move(name)), bytes_(std::move(bytes)) {
  at_place(name_, [&] {
    header_ = bytes_->read(0, npy_header_size(bytes_->read(0, kNpyPrefixBytes)));
    shape_ = npy_shape(header_);
  });
}

Tensor NpyRows::whole() {
  return at_place(name_, [&] {
    const std::string_view file = bytes_->read(0, bytes_->size());
    return holds_npy_strings(header_) ? parse_npy_strings(file) : parse_npy(file);
  });
}

Tensor NpyRows::row(int64_t index) {
  const std::optional<int64_t> size = at_place(name_, [&] { return npy_row_bytes(header_); });
  if (size) {
    return at_place(
        name_, [&] { return parse_npy_row(header_, bytes_->read(header_.size() + checked_mul(index, *size), *size)); });
  }
  if (!reordered_) reordered_ = whole();
  Tensor row(reordered_->dtype(), {shape_.begin() + 1, shape_.end()});
  std::memcpy(row.data(), static_cast<const char*>(reordered_->data()) + index * row.size_bytes(), row.size_bytes());
  return row;
}

}  // namespace milrun::formats
