#include "formats/json_files.h"

#include "core/buffer.h"
#include "core/json.h"
#include "formats/bundle.h"

namespace milrun::formats {
namespace {

JsonDocument parse_within_limit(std::string_view text) {
  // At worst, each byte opens an array.
  constexpr size_t kMostGrowth = 64;
  check_allocation(kMostGrowth * text.size());
  return JsonDocument(text);
}

// Apple documents neither file, so a value of another type than the usual one counts as absent.
std::string text_at(JsonView object, std::string_view key) {
  return std::string(object[key].is_string() ? object[key].text() : "");
}

std::vector<JsonView> list_at(JsonView object, std::string_view key) {
  return object[key].is_array() ? object[key].elements() : std::vector<JsonView>();
}

std::vector<Feature> read_schema(JsonView function, std::string_view key) {
  std::vector<Feature> features;
  for (const JsonView& entry : list_at(function, key)) {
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

Classes read_json_classes(JsonView function) {
  Classes classes;
  for (const JsonView& output : list_at(function, "outputSchema")) {
    const std::string type = text_at(output, "type");
    if (type == "Dictionary") classes.scores_output = text_at(output, "name");
    if (type == "String" || type == "Int64") classes.label_output = text_at(output, "name");
    if (type == "Int64") classes.labels_are_integers = true;
  }
  if (classes.label_output.empty()) return {};
  for (const JsonView& label : list_at(function, "classLabels")) {
    if (label.is_string()) classes.labels.emplace_back(label.text());
    if (label.is_integer()) classes.labels.push_back(std::to_string(label.integer()));
    if (!label.is_integer()) classes.labels_are_integers = false;
  }
  return classes;
}

FunctionDescription read_json_function(JsonView function, std::string name) {
  return {.name = std::move(name),
          .inputs = read_schema(function, "inputSchema"),
          .outputs = read_schema(function, "outputSchema"),
          .states = read_schema(function, "stateSchema"),
          .classes = read_json_classes(function)};
}

}  // namespace

std::string root_model_path(std::string_view manifest) {
  const JsonDocument document = parse_within_limit(manifest);
  const JsonView root = document.root();
  const std::string identifier = text_at(root, "rootModelIdentifier");
  if (identifier.empty()) fail("it has no rootModelIdentifier");
  const std::string path = text_at(root["itemInfoEntries"][identifier], "path");
  if (path.empty()) fail("its itemInfoEntries give no path for the root model, {}", identifier);
  if (!stays_inside(path)) fail("the path '{}' leaves the bundle", path);
  return "Data/" + path;
}

ModelDescription read_metadata_json(std::string_view text) {
  const JsonDocument document = parse_within_limit(text);
  const std::vector<JsonView> models = document.root().as_list();
  const JsonView model = models.empty() ? JsonView() : models.front();
  ModelDescription description;
  description.default_function = text_at(model, "defaultFunctionName");
  for (const JsonView& function : list_at(model, "functions")) {
    description.functions.push_back(read_json_function(function, text_at(function, "name")));
  }
  if (description.functions.empty()) description.functions.push_back(read_json_function(model, ""));
  if (const JsonView metadata = model["userDefinedMetadata"]; metadata.is_object()) {
    for (const JsonView& entry : metadata.members()) {
      if (entry.is_string()) description.metadata[std::string(entry.key())] = entry.text();
    }
  }
  for (const std::string key : {"description", "version", "author", "license"}) {
    std::string value = text_at(model, key == "description" ? "shortDescription" : key);
    if (!value.empty()) description.metadata.emplace(key, std::move(value));
  }
  return description;
}

}  // namespace milrun::formats
