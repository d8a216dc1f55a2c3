#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace milrun::formats {

/// A protobuf message in the making. Unlike protozero's nested writers it keeps an empty message, whose presence
/// chooses the case of a `oneof`.
class ProtoBuilder {
 public:
  ProtoBuilder& text(int number, std::string_view bytes);
  ProtoBuilder& message(int number, const ProtoBuilder& value) { return text(number, value.bytes_); }
  ProtoBuilder& integer(int number, std::int64_t value);
  ProtoBuilder& fixed32(int number, float value);
  ProtoBuilder& fixed64(int number, double value);
  ProtoBuilder& integers(int number, std::span<const std::int64_t> values);
  /// One entry of a map with string keys.
  ProtoBuilder& entry(int number, std::string_view key, std::string_view value);

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
};

}  // namespace milrun::formats
