#include "formats/json_files.h"

#include <nlohmann/json.hpp>

#include "core/buffer.h"
#include "formats/bundle.h"

namespace milrun::formats {
namespace {

using Json = nlohmann::json;

Json parse(std::string_view text) {
  // At worst, each byte opens an array.
  constexpr size_t kMostGrowth = 64;
  check_allocation(kMostGrowth * text.size());
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("it is not valid JSON: {}", message.substr(message.find(' ') + 1));
  }
}

/// Null if there is none. It makes no copy, which would recurse as deep as the file nests.
const Json& member(const Json& object, const std::string& key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string text_at(const Json& object, const std::string& key) {
  const Json& value = member(object, key);
  return value.is_string() ? value.get<std::string>() : std::string();
}

std::vector<Feature> read_schema(const Json& schema) {
  std::vector<Feature> features;
  for (const Json& entry : schema) {
    Feature& feature = features.emplace_back();
    feature.name = text_at(entry, "name");
    feature.description = text_at(entry, "shortDescription");
    const std::string color = text_at(entry, "colorspace");
    if (color == "RGB") feature.color = ColorLayout::kRgb;
    if (color == "BGR") feature.color = ColorLayout::kBgr;
    if (color.starts_with("Grayscale"))
      feature.color = color == "Grayscale" ? ColorLayout::kGray : ColorLayout::kGrayFloat;
  }
  return features;
}

Classes read_classes(const Json& function) {
  Classes classes;
  for (const Json& output : member(function, "outputSchema")) {
    const std::string type = text_at(output, "type");
    if (type == "Dictionary") classes.scores_output = text_at(output, "name");
    if (type == "String" || type == "Int64") classes.label_output = text_at(output, "name");
    if (type == "Int64") classes.labels_are_integers = true;
  }
  if (classes.label_output.empty()) return {};
  for (const Json& label : member(function, "classLabels")) {
    if (label.is_string()) classes.labels.push_back(label.get<std::string>());
    if (label.is_number_integer()) classes.labels.push_back(std::to_string(label.get<int64_t>()));
    if (!label.is_number_integer()) classes.labels_are_integers = false;
  }
  return classes;
}

FunctionDescription read_function(const Json& function, std::string name) {
  return {std::move(name), read_schema(member(function, "inputSchema")), read_schema(member(function, "outputSchema")),
          read_schema(member(function, "stateSchema")), read_classes(function)};
}

}  // namespace

std::string root_model_path(std::string_view manifest) {
  const Json root = parse(manifest);
  const std::string identifier = text_at(root, "rootModelIdentifier");
  if (identifier.empty()) fail("it has no rootModelIdentifier");
  const std::string path = text_at(member(member(root, "itemInfoEntries"), identifier), "path");
  if (path.empty()) fail("its itemInfoEntries give no path for the root model, {}", identifier);
  if (!stays_inside(path)) fail("the path '{}' leaves the bundle", path);
  return "Data/" + path;
}

ModelDescription read_metadata_json(std::string_view text) {
  const Json root = parse(text);
  const Json& model = root.is_array() && !root.empty() ? root.front() : root;
  ModelDescription description;
  description.default_function = text_at(model, "defaultFunctionName");
  for (const Json& function : member(model, "functions")) {
    description.functions.push_back(read_function(function, text_at(function, "name")));
  }
  if (description.functions.empty()) description.functions.push_back(read_function(model, ""));
  for (const auto& entry : member(model, "userDefinedMetadata").items()) {
    if (entry.value().is_string()) description.metadata[entry.key()] = entry.value().get<std::string>();
  }
  for (const std::string key : {"description", "version", "author", "license"}) {
    std::string value = text_at(model, key == "description" ? "shortDescription" : key);
    if (!value.empty()) description.metadata.emplace(key, std::move(value));
  }
  return description;
}

}  // namespace milrun::formats
