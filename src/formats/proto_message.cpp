#include "formats/proto_message.h"

#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/byte_reader.h"

namespace milrun::formats {
namespace {

using Reader = protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

/// `take` must consume the field that the reader is at.
void scan(std::string_view bytes, FunctionRef<void(Reader&)> take) {
  try {
    Reader reader(bytes.data(), bytes.size());
    while (reader.next()) take(reader);
  } catch (const protozero::end_of_buffer_exception&) {
    fail("the protobuf is truncated: a field runs past the end of its message; download it again");
  } catch (const protozero::exception& error) {
    fail("the protobuf is damaged: {}", error.what());
  }
}

void scan_field(std::string_view bytes, int number, FunctionRef<void(Reader&)> take) {
  scan(bytes, [&](Reader& reader) { std::cmp_equal(reader.tag(), number) ? take(reader) : reader.skip(); });
}

/// protozero only asserts this.
void require_wire(const Reader& reader, Wire wire) {
  if (reader.wire_type() != wire) fail("the protobuf is damaged: field {} has the wrong wire type", reader.tag());
}

std::string_view take_bytes(Reader& reader) {
  require_wire(reader, Wire::length_delimited);
  const protozero::data_view view = reader.get_view();
  return {view.data(), view.size()};
}

template <class Float>
std::vector<Float> fixed_width(std::string_view bytes, int number, Wire wire, Float (Reader::*take_one)()) {
  std::vector<Float> values;
  scan_field(bytes, number, [&](Reader& reader) {
    if (reader.wire_type() == wire) return values.push_back((reader.*take_one)());
    for (ByteReader packed(take_bytes(reader)); packed.remaining() > 0;) values.push_back(packed.read<Float>());
  });
  return values;
}

}  // namespace

bool ProtoMessage::has(int number) const {
  const std::vector<int> present = numbers();
  return std::ranges::find(present, number) != present.end();
}

std::vector<int> ProtoMessage::numbers() const {
  std::vector<int> found;
  scan(bytes_, [&](Reader& reader) {
    found.push_back(static_cast<int>(reader.tag()));
    reader.skip();
  });
  return found;
}

ProtoMessage ProtoMessage::message(int number) const {
  std::string_view last;
  scan_field(bytes_, number, [&](Reader& reader) { last = take_bytes(reader); });
  return ProtoMessage(last);
}

std::int64_t ProtoMessage::integer(int number) const {
  std::int64_t last = 0;
  scan_field(bytes_, number, [&](Reader& reader) {
    require_wire(reader, Wire::varint);
    last = reader.get_int64();
  });
  return last;
}

std::vector<ProtoMessage> ProtoMessage::messages(int number) const {
  std::vector<ProtoMessage> found;
  scan_field(bytes_, number, [&](Reader& reader) { found.emplace_back(take_bytes(reader)); });
  return found;
}

std::vector<std::int64_t> ProtoMessage::integers(int number) const {
  std::vector<std::int64_t> values;
  scan_field(bytes_, number, [&](Reader& reader) {
    if (reader.wire_type() == Wire::varint) return values.push_back(reader.get_int64());
    require_wire(reader, Wire::length_delimited);
    for (const std::int64_t value : reader.get_packed_int64()) values.push_back(value);
  });
  return values;
}

std::vector<float> ProtoMessage::floats(int number) const {
  return fixed_width(bytes_, number, Wire::fixed32, &Reader::get_float);
}

std::vector<double> ProtoMessage::doubles(int number) const {
  return fixed_width(bytes_, number, Wire::fixed64, &Reader::get_double);
}

std::vector<std::pair<std::string_view, ProtoMessage>> ProtoMessage::map(int number) const {
  std::vector<std::pair<std::string_view, ProtoMessage>> entries;
  for (const ProtoMessage& entry : messages(number)) entries.emplace_back(entry.text(1), entry.message(2));
  std::ranges::sort(entries, {}, [](const auto& entry) { return entry.first; });
  return entries;
}

}  // namespace milrun::formats
