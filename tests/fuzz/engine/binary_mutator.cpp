#include "fuzz/engine/binary_mutator.h"

#include <cstdint>
#include <cstring>
#include <protozero/pbf_reader.hpp>
#include <protozero/varint.hpp>
#include <vector>

#include "formats/archive.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(std::uint8_t* data, size_t size, size_t max_size);

namespace milrun::fuzz {
namespace {

using protozero::pbf_wire_type;

struct Field {
  std::uint32_t number;
  pbf_wire_type type;
  std::string value;  ///< Without its length.
};

std::string varint(std::uint64_t value) {
  std::string bytes;
  protozero::write_varint(std::back_inserter(bytes), value);
  return bytes;
}

/// Empty if the bytes are no message.
std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  try {
    for (protozero::pbf_reader reader(message.data(), message.size()); reader.next();) {
      Field& field = fields.emplace_back(reader.tag(), reader.wire_type());
      if (field.type == pbf_wire_type::length_delimited) {
        field.value = reader.get_bytes();
      } else {
        const char* start = reader.data().data();
        reader.skip();
        field.value.assign(start, reader.data().data());
      }
    }
  } catch (const protozero::exception&) {
    fields.clear();
  }
  return fields;
}

std::string other_integer(Random& random) {
  constexpr std::int64_t kEdges[] = {-1, -2, 255, 65568, 131104, INT32_MAX, INT32_MIN, 1LL << 32, INT64_MAX, INT64_MIN};
  return varint(random.one_in(3) ? random.among(kEdges) : random.below(random.one_in(2) ? 5 : 42));
}

/// Long fields have more in them to change.
size_t choose_field(const std::vector<Field>& fields, Random& random) {
  const size_t first = random.below(fields.size());
  const size_t second = random.below(fields.size());
  return fields[first].value.size() > fields[second].value.size() ? first : second;
}

}  // namespace

std::string mutate_bytes(std::string_view bytes) {
  constexpr size_t kRoom = 32;
  std::string changed(bytes);
  changed.resize(bytes.size() + kRoom);
  changed.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(changed.data()), bytes.size(), changed.size()));
  return changed;
}

std::string mutate_protobuf(std::string_view message, Random& random) {
  // What was last dropped or copied, which may then turn up in another place or file.
  static Field spare{1, pbf_wire_type::varint, varint(1)};
  std::vector<Field> fields = fields_of(message);
  if (fields.empty()) return random.one_in(4) ? other_integer(random).append(message) : mutate_bytes(message);
  const size_t at = choose_field(fields, random);
  Field& field = fields[at];
  const size_t kind = random.below(field.value.size() > 24 ? 40 : 12);
  if (kind == 0) {
    spare = field;
    fields.erase(fields.begin() + at);
  } else if (kind == 1) {
    spare = field;
    fields.push_back(spare);
  } else if (kind == 2) {
    field.number = random.one_in(2) ? field.number + 1 : 1 + random.below(8);
  } else if (kind == 3) {
    fields.push_back(spare);
  } else if (field.type == pbf_wire_type::varint) {
    field.value = other_integer(random);
  } else if (field.type == pbf_wire_type::length_delimited) {
    field.value = mutate_protobuf(field.value, random);
  } else {
    field.value[random.below(field.value.size())] = static_cast<char>(random.below(256));
  }
  std::string changed;
  for (const Field& each : fields) {
    changed += varint(each.number << 3U | static_cast<unsigned>(each.type));
    changed += each.type == pbf_wire_type::length_delimited ? varint(each.value.size()) + each.value : each.value;
  }
  return changed;
}

std::string mutate_archive(std::string_view archive, Random& random) {
  constexpr size_t kTagAt = 28;
  const auto length_at = [&](size_t at) {
    std::uint64_t length = archive.size();
    if (at + sizeof(length) <= archive.size()) std::memcpy(&length, &archive[at], sizeof(length));
    return std::min<std::uint64_t>(length, archive.size());
  };
  size_t start =
      kTagAt + sizeof(std::uint64_t) + length_at(kTagAt) + sizeof(std::uint32_t) + formats::kZerosAfterVersion;
  if (start + sizeof(std::uint64_t) > archive.size()) return mutate_bytes(archive);
  std::string changed(archive.substr(0, start));
  if (changed.find("spec") != std::string::npos) return changed + mutate_protobuf(archive.substr(start), random);
  const std::string_view old = archive.substr(start + sizeof(std::uint64_t), length_at(start));
  const std::string description = mutate_protobuf(old, random);
  const std::uint64_t length = description.size();
  changed.append(reinterpret_cast<const char*>(&length), sizeof(length)).append(description);
  return changed.append(archive.substr(start + sizeof(length) + old.size()));
}

}  // namespace milrun::fuzz
