#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace milrun::formats {

/// A serialised protobuf message, read by field number. An absent field has its type's default value. Damaged bytes,
/// and a field of another wire type than the one asked for, throw.
class ProtoMessage {
 public:
  ProtoMessage() = default;
  explicit ProtoMessage(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes() const { return bytes_; }
  bool has(int number) const;
  std::vector<int> numbers() const;

  ProtoMessage message(int number) const;
  std::string_view text(int number) const { return message(number).bytes(); }
  std::int64_t integer(int number) const;

  std::vector<ProtoMessage> messages(int number) const;
  // These take packed and unpacked fields.
  std::vector<std::int64_t> integers(int number) const;
  std::vector<float> floats(int number) const;
  std::vector<double> doubles(int number) const;

  /// The entries of a map with string keys, sorted by key: writers put them in any order.
  std::vector<std::pair<std::string_view, ProtoMessage>> map(int number) const;

 private:
  std::string_view bytes_;
};

}  // namespace milrun::formats
