#include "formats/npy.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <utility>

#include "core/ascii.h"
#include "core/dtype.h"
#include "core/place.h"
#include "core/shape.h"
#include "formats/byte_reader.h"
#include "formats/zip.h"

namespace milrun::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::string_view kExtension = ".npy";
constexpr std::string_view kLongDouble = "f16";
constexpr std::string_view kSpaces = " \t\r\n";
constexpr size_t kMaxRank = 64;

constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"b1", DType::kBool},  {"f2", DType::kFp16},   {"f4", DType::kFp32},   {"f8", DType::kFp64},
    {"i1", DType::kInt8},  {"i2", DType::kInt16},  {"i4", DType::kInt32},  {"i8", DType::kInt64},
    {"u1", DType::kUint8}, {"u2", DType::kUint16}, {"u4", DType::kUint32}, {"u8", DType::kUint64}};

struct Layout {
  DType dtype = DType::kFp64;
  size_t width = 0;  ///< Of an element in the file. Only a long double is wider than `dtype`.
  bool is_swapped = false;
  bool is_fortran = false;
  std::vector<int64_t> shape;
};

/// The text after a key of the header, which is a Python dictionary.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t start = colon == std::string_view::npos ? colon : header.find_first_not_of(kSpaces, colon + 1);
  if (start == std::string_view::npos) fail_input("the .npy header has no '{}'", key);
  if (header.find(key, colon) != std::string_view::npos) fail_input("the .npy header has '{}' twice", key);
  return header.substr(start);
}

bool parse_order(std::string_view text) {
  const std::string_view word = trimmed(text.substr(0, text.find_first_of(",}")), kSpaces);
  if (word != "True" && word != "False") fail_input("the .npy header's fortran_order is neither True nor False");
  return word == "True";
}

void parse_descr(std::string_view text, Layout& layout) {
  if (text[0] == '[') fail_input("it is a structured array; save one array of numbers");
  const std::string_view descr = text.substr(1, text.find(text[0], 1) - 1);
  const std::string_view code = descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  layout.is_swapped = descr.starts_with('>');
  for (const auto& [known, dtype] : kTypes) {
    if (known != code) continue;
    layout.dtype = dtype;
    layout.width = bits_of(dtype) / 8;
    return;
  }
  layout.width = sizeof(long double);
  if (code == kLongDouble && layout.width == 16) return;
  std::string_view what = "elements of an unknown type";
  if (code.starts_with('c')) what = "complex numbers";
  if (code.starts_with('O')) what = "pickled Python objects";
  if (code.starts_with('U') || code.starts_with('S')) what = "strings";
  fail_input("it holds {} ('{}'); save booleans, integers or floats", what, descr.substr(0, 16));
}

std::vector<int64_t> parse_shape(std::string_view text) {
  const size_t close = text.find(')');
  if (text[0] != '(' || close == std::string_view::npos) fail_input("the .npy header's shape is damaged");
  std::vector<int64_t> shape;
  // Python 2 wrote an L after each size.
  for (size_t at = 1; (at = text.find_first_not_of(" \t\r\n,L", at)) < close;) {
    const auto [end, error] = std::from_chars(text.data() + at, text.data() + close, shape.emplace_back());
    if (error != std::errc() || shape.back() < 0 || shape.size() > kMaxRank)
      fail_input("the .npy header's shape is damaged");
    at = end - text.data();
  }
  return shape;
}

/// Moves each element of the file to its row-major place, in this CPU's form.
void rearrange(const Layout& layout, std::string_view data, Tensor& tensor) {
  std::vector<int64_t> dims = layout.shape;
  std::vector<int64_t> strides(dims.size(), 1);
  for (int64_t axis = std::ssize(dims) - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * dims[axis + 1];
  if (!layout.is_fortran) {
    std::ranges::reverse(dims);
    std::ranges::reverse(strides);
  }
  const size_t target_width = bits_of(layout.dtype) / 8;
  std::vector<int64_t> index(dims.size(), 0);
  int64_t place = 0;
  for (size_t at = 0; at < data.size(); at += layout.width) {
    char element[sizeof(long double)] = {};
    data.copy(element, layout.width, at);
    if (layout.is_swapped) std::reverse(element, element + layout.width);
    if (layout.width > target_width) {
      long double wide = 0;
      std::memcpy(&wide, element, sizeof(wide));
      static_cast<double*>(tensor.data())[place] = static_cast<double>(wide);
    } else {
      std::memcpy(static_cast<char*>(tensor.data()) + place * target_width, element, target_width);
    }
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      place += strides[axis];
      if (++index[axis] < dims[axis]) break;
      place -= strides[axis] * std::exchange(index[axis], 0);
    }
  }
}

std::string header_for(std::string_view code, const std::vector<int64_t>& shape) {
  constexpr int64_t kPrefixBytes = 10;
  constexpr int64_t kAlignment = 64;
  std::string dims;
  for (const int64_t dim : shape) dims += fmt::format("{}{}", dims.empty() ? "" : ", ", dim);
  // Spelled as NumPy does, since readers in other languages compare it as text.
  const char order = code == "b1" || code == "i1" || code == "u1" ? '|' : '<';
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", order, code, dims,
                                   shape.size() == 1 ? "," : "");
  header.resize(round_up(kPrefixBytes + std::ssize(header) + 1, kAlignment) - kPrefixBytes - 1, ' ');
  header += '\n';
  const char version_and_size[] = {1, 0, static_cast<char>(header.size() % 256),
                                   static_cast<char>(header.size() / 256)};
  return std::string(kMagic).append(version_and_size, sizeof(version_and_size)) + header;
}

std::string header_for(const Tensor& tensor) {
  return header_for(std::ranges::find(kTypes, tensor.dtype(), &std::pair<std::string_view, DType>::second)->first,
                    tensor.shape());
}

std::string_view bytes_of(const Tensor& tensor) {
  return {static_cast<const char*>(tensor.data()), tensor.size_bytes()};
}

/// Leaves the reader at the header's dictionary, and returns the length of that.
size_t take_prefix(std::string_view bytes, ByteReader& reader) {
  if (!is_npy(bytes)) fail_input("it is not a .npy file");
  reader.take(kMagic.size());
  const int version = reader.read<std::uint8_t>();
  const int minor = reader.read<std::uint8_t>();
  if (version < 1 || version > 3 || minor != 0) fail_input("the .npy version {}.{} is unknown", version, minor);
  return version == 1 ? reader.read<std::uint16_t>() : reader.read<std::uint32_t>();
}

/// Leaves the reader at the first element.
std::string_view take_header(std::string_view bytes, ByteReader& reader) {
  return reader.take(take_prefix(bytes, reader));
}

std::string_view dictionary_of(std::string_view bytes) {
  ByteReader reader(bytes);
  return take_header(bytes, reader);
}

Layout parse_layout(std::string_view header) {
  Layout layout;
  parse_descr(value_of(header, "descr"), layout);
  layout.is_fortran = parse_order(value_of(header, "fortran_order"));
  layout.shape = parse_shape(value_of(header, "shape"));
  return layout;
}

Layout layout_of_row(std::string_view header) {
  Layout layout = parse_layout(dictionary_of(header));
  if (layout.shape.empty()) fail_input("it holds a single number, which has no first axis");
  layout.shape.erase(layout.shape.begin());
  return layout;
}

int64_t stored_bytes(const Layout& layout) {
  auto size = static_cast<int64_t>(layout.width);
  for (const int64_t dim : layout.shape) size = checked_mul(size, dim);
  return size;
}

Tensor take_elements(const Layout& layout, ByteReader reader) {
  const std::string_view data = reader.take(stored_bytes(layout));
  Tensor tensor(layout.dtype, layout.shape);
  if (data.size() == tensor.size_bytes() && (data.empty() || (!layout.is_swapped && !layout.is_fortran))) {
    data.copy(static_cast<char*>(tensor.data()), data.size());
  } else {
    rearrange(layout, data, tensor);
  }
  return tensor;
}

/// From UTF-32, without the zeros that fill a short string.
std::string take_npy_string(ByteReader& reader, int64_t length) {
  std::string text;
  for (int64_t i = 0; i < length; ++i) {
    const auto code = reader.read<std::uint32_t>();
    if (code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF))
      fail_input("it holds {:#x}, which is no character", code);
    const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
    text += static_cast<char>(more == 0 ? code : (0xFF80U >> more) | code >> (6 * more));
    for (int byte = more - 1; byte >= 0; --byte) text += static_cast<char>(0x80 | (code >> (6 * byte) & 0x3F));
  }
  return text.substr(0, text.find_last_not_of('\0') + 1);
}

}  // namespace

bool is_npy(std::string_view bytes) { return bytes.starts_with(kMagic); }

Tensor parse_npy(std::string_view bytes) {
  ByteReader reader(bytes);
  const Layout layout = parse_layout(take_header(bytes, reader));
  return take_elements(layout, reader);
}

size_t npy_header_size(std::string_view prefix) {
  ByteReader reader(prefix);
  const size_t length = take_prefix(prefix, reader);
  return prefix.size() - reader.remaining() + length;
}

std::vector<int64_t> npy_shape(std::string_view header) {
  return parse_shape(value_of(dictionary_of(header), "shape"));
}

bool holds_npy_strings(std::string_view header) {
  return value_of(dictionary_of(header), "descr").substr(1).starts_with("<U");
}

std::optional<int64_t> npy_row_bytes(std::string_view header) {
  const Layout layout = layout_of_row(header);
  return layout.is_fortran ? std::nullopt : std::optional(stored_bytes(layout));
}

Tensor parse_npy_row(std::string_view header, std::string_view row) {
  return take_elements(layout_of_row(header), ByteReader(row));
}

Tensor parse_npy_strings(std::string_view bytes) {
  ByteReader reader(bytes);
  const std::string_view header = take_header(bytes, reader);
  const std::string_view descr = value_of(header, "descr").substr(1);
  const std::vector<int64_t> shape = parse_shape(value_of(header, "shape"));
  int64_t length = 0;
  if (descr.starts_with("<U")) std::from_chars(descr.data() + 2, descr.data() + descr.size(), length);
  if (length <= 0 || shape.size() > 1) fail_input("expected a string or a list of them, as np.array(['a', 'b']) makes");
  std::vector<std::string> strings;
  while (std::ssize(strings) < (shape.empty() ? 1 : shape[0])) strings.push_back(take_npy_string(reader, length));
  return Tensor::of_strings(shape, std::move(strings));
}

Npz read_npz(const std::filesystem::path& path) {
  SharedBytes file = map_file(path);
  if (!is_zip(file.text())) fail_input("{} is not a .npz file", path.string());
  const ZipArchive archive(std::move(file), path.string());
  Npz npz{{}, std::string(archive.comment())};
  for (const std::string& entry : archive.paths()) {
    if (!entry.ends_with(kExtension)) fail_input("{} is not a .npz file: it holds '{}'", path.string(), entry);
    const SharedBytes array = archive.contents(entry);
    at_place(archive.name_of(entry),
             [&] { npz.arrays.set(entry.substr(0, entry.size() - kExtension.size()), parse_npy(array.text())); });
  }
  return npz;
}

void write_npy(const Tensor& tensor, ByteSink write) {
  write(header_for(tensor));
  write(bytes_of(tensor));
}

void write_npy(std::string_view text, ByteSink write) {
  std::u32string characters;
  for (const unsigned char byte : text) {
    const int leading_ones = std::countl_one(byte);
    const char32_t bits = byte & (0x7FU >> leading_ones);
    if (leading_ones == 1 && !characters.empty()) {
      characters.back() = (characters.back() << 6 | bits) % 0x110000;
    } else {
      characters.push_back(bits);
    }
  }
  if (characters.empty()) characters.push_back(0);
  write(header_for(fmt::format("U{}", characters.size()), {}));
  write(text_of(std::as_bytes(std::span(characters))));
}

void write_npz(const Npz& npz, ByteSink write) {
  std::vector<std::string> headers;
  headers.reserve(npz.arrays.size());
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : npz.arrays) {
    entries.push_back({name + std::string(kExtension), {headers.emplace_back(header_for(tensor)), bytes_of(tensor)}});
  }
  write_zip(entries, npz.comment, write);
}

}  // namespace milrun::formats
