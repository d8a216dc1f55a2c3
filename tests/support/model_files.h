// Makes the bytes of small model files. Field numbers are those of Core ML's .proto files.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace milrun::test {

template <class... Numbers>
std::string raw_bytes(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof(numbers)), ...);
  return bytes;
}

// One protobuf field. A message is its fields in a row.
std::string field(int number, const std::string& bytes);
std::string int_field(int number, std::int64_t value);
std::string double_field(int number, double value);
std::string map_field(int number, const std::string& key, const std::string& value);

/// A `FeatureDescription` of that `FeatureType`.
std::string feature(const std::string& name, const std::string& type);
/// An fp32 array's `FeatureType`. `more` holds further fields of the array.
std::string array_feature(const std::vector<std::int64_t>& shape, const std::string& more = "");
std::string image_feature(int width, int height, int color_space, const std::string& more = "");

/// The `ValueType` of an fp32 tensor, or of the element type with that code. A negative size is unknown.
std::string tensor_type(const std::vector<std::int64_t>& shape, int dtype = 11);
/// A `NamedValueType`.
std::string named(const std::string& name, const std::string& type);
/// An op's operand, by name.
std::string operand(const std::string& param, const std::string& name);
/// A `Model` whose one function is `main`. `block` holds the fields of its `Block`.
std::string program_model(const std::string& description, const std::vector<std::string>& inputs,
                          const std::string& block);

/// model.mil with one ios18 function that returns `results`.
std::string mil_text(const std::string& params, const std::string& ops, const std::string& results = "y");
/// A reference to weights/weight.bin, such as blob_literal("fp32, [2]", 64).
std::string blob_literal(const std::string& type, int offset);
/// weight.bin with one fp32 blob, at offset 64.
std::string weight_file(const std::vector<float>& values);
/// coremldata.bin
std::string archive_file(const std::string& description, const std::string& trailer = "", std::uint32_t kind = 502);
std::string manifest_file(const std::string& path);
/// An uncompressed archive of paths and their contents.
std::string zip_file(const std::vector<std::pair<std::string, std::string>>& files);

}  // namespace milrun::test
