#include "formats/write/proto_builder.h"

#include <protozero/pbf_writer.hpp>

#include "core/error.h"

namespace milrun::formats {

ProtoBuilder& ProtoBuilder::text(int number, std::string_view bytes) {
  if (bytes.size() + bytes_.size() > INT32_MAX) fail("the program is larger than the 2 GB that a protobuf can hold");
  protozero::pbf_writer(bytes_).add_bytes(number, bytes.data(), bytes.size());
  return *this;
}

ProtoBuilder& ProtoBuilder::integer(int number, std::int64_t value) {
  protozero::pbf_writer(bytes_).add_int64(number, value);
  return *this;
}

ProtoBuilder& ProtoBuilder::fixed32(int number, float value) {
  protozero::pbf_writer(bytes_).add_float(number, value);
  return *this;
}

ProtoBuilder& ProtoBuilder::fixed64(int number, double value) {
  protozero::pbf_writer(bytes_).add_double(number, value);
  return *this;
}

ProtoBuilder& ProtoBuilder::integers(int number, std::span<const std::int64_t> values) {
  protozero::pbf_writer(bytes_).add_packed_int64(number, values.begin(), values.end());
  return *this;
}

ProtoBuilder& ProtoBuilder::entry(int number, std::string_view key, std::string_view value) {
  return message(number, ProtoBuilder().text(1, key).text(2, value));
}

}  // namespace milrun::formats
