#include "support/model_files.h"

#include <fmt/core.h>

#include "formats/zip.h"

namespace milrun::test {
namespace {

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

}  // namespace

std::string field(int number, const std::string& bytes) {
  return varint(number * 8 + 2) + varint(bytes.size()) + bytes;
}

std::string int_field(int number, std::int64_t value) { return varint(number * 8) + varint(value); }

std::string double_field(int number, double value) { return varint(number * 8 + 1) + raw_bytes(value); }

std::string map_field(int number, const std::string& key, const std::string& value) {
  return field(number, field(1, key) + field(2, value));
}

std::string feature(const std::string& name, const std::string& type) { return field(1, name) + field(3, type); }

std::string array_feature(const std::vector<std::int64_t>& shape, const std::string& more) {
  std::string array = int_field(2, 65568);
  for (const std::int64_t dim : shape) array += int_field(1, dim);
  return field(5, array + more);
}

std::string image_feature(int width, int height, int color_space, const std::string& more) {
  return field(4, int_field(1, width) + int_field(2, height) + int_field(3, color_space) + more);
}

std::string tensor_type(const std::vector<std::int64_t>& shape, int dtype) {
  std::string type = int_field(1, dtype) + int_field(2, std::ssize(shape));
  for (const std::int64_t dim : shape) type += field(3, dim < 0 ? field(2, "") : field(1, int_field(1, dim)));
  return field(1, type);
}

std::string named(const std::string& name, const std::string& type) { return field(1, name) + field(2, type); }

std::string operand(const std::string& param, const std::string& name) {
  return map_field(2, param, field(1, field(1, name)));
}

std::string program_model(const std::string& description, const std::vector<std::string>& inputs,
                          const std::string& block) {
  std::string function = field(2, "CoreML8") + map_field(3, "CoreML8", block);
  for (const std::string& input : inputs) function += field(1, input);
  return int_field(1, 9) + field(2, description) + field(502, map_field(2, "main", function));
}

std::string mil_text(const std::string& params, const std::string& ops, const std::string& results) {
  return fmt::format("program(1.3)\n{{\n  func main<ios18>({}) {{\n{}\n  }} -> ({});\n}}\n", params, ops, results);
}

std::string blob_literal(const std::string& type, int offset) {
  return fmt::format(R"(tensor<{}>(BLOBFILE(path = string("@model_path/weights/weight.bin"), offset = uint64({}))))",
                     type, offset);
}

std::string weight_file(const std::vector<float>& values) {
  std::string bytes = raw_bytes(1, 2);
  bytes.resize(64);
  bytes += raw_bytes(0xDEADBEEF, 2, std::uint64_t{values.size() * sizeof(float)}, std::uint64_t{128});
  bytes.resize(128);
  for (const float value : values) bytes += raw_bytes(value);
  return bytes;
}

std::string archive_file(const std::string& description, const std::string& trailer, std::uint32_t kind) {
  return raw_bytes(kind, 9) + std::string(20, '\0') + raw_bytes(std::uint64_t{7}) + "generic" + raw_bytes(9) +
         std::string(28, '\0') + raw_bytes(std::uint64_t{description.size()}) + description + trailer;
}

std::string manifest_file(const std::string& path) {
  return R"({"itemInfoEntries": {"A": {"path": ")" + path + R"("}}, "rootModelIdentifier": "A"})";
}

std::string zip_file(const std::vector<std::pair<std::string, std::string>>& files) {
  std::vector<formats::ZipEntry> entries;
  entries.reserve(files.size());
  for (const auto& [path, contents] : files) entries.push_back({path, {contents}});
  std::string bytes;
  formats::write_zip(entries, "", [&](std::string_view piece) { bytes += piece; });
  return bytes;
}

}  // namespace milrun::test
