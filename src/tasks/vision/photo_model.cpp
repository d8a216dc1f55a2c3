#include "tasks/vision/photo_model.h"

#include <algorithm>
#include <ranges>

#include "core/ascii.h"
#include "core/error.h"
#include "core/place.h"
#include "tasks/common/model_io.h"
#include "tasks/common/scores.h"
#include "tasks/hub/sidecars.h"
#include "tasks/jinja/syntax.h"
#include "tasks/text/token_inputs.h"
#include "tasks/tokenizer/lookup.h"

namespace milrun::tasks {
namespace {

/// Ultralytics prints a Python dict of names by id, or a list. Jinja's literals are Python's.
std::vector<std::string> names_in_python(const std::string& literal) {
  using Kind = jinja::Node::Kind;
  const jinja::Tree tree = jinja::parse("{{ " + literal + " }}");
  const jinja::Node& names = *tree.back().parts.at(0);
  if (names.kind != Kind::kDict && names.kind != Kind::kList) fail("it is not a dict of names");
  const bool has_ids = names.kind == Kind::kDict;
  JsonWriter by_id;
  by_id.object([&] {
    for (size_t i = 0; i < names.parts.size(); i += has_ids ? 2 : 1)
      by_id.member(has_ids ? names.parts[i]->text : std::to_string(i), names.parts[has_ids ? i + 1 : i]->text);
  });
  return labels_by_id(JsonDocument(std::move(by_id).text()).root());
}

std::vector<std::string> names_in_json(JsonView names) {
  if (names.is_object()) return labels_by_id(names);
  std::vector<std::string> labels;
  for (const JsonView name : names.elements()) labels.emplace_back(name.text());
  return labels;
}

/// Xcode's preview of a segmentation model.
std::vector<std::string> names_in_preview(const std::string& json) {
  return names_in_json(JsonDocument(json)["labels"]);
}

/// Create ML and Turi Create join the names with commas, and so do people.
std::vector<std::string> names_in_line(const std::string& line) {
  if (line.find_first_of("{[(") == 0)
    return is_valid_json(line) ? names_in_json(JsonDocument(line).root()) : names_in_python(line);
  std::vector<std::string> names(1);
  for (const char c : line) {
    if (c == ',') {
      names.emplace_back();
    } else {
      names.back() += c;
    }
  }
  for (std::string& name : names) name = std::string(trimmed(name));
  return names.size() > 1 ? names : std::vector<std::string>();
}

}  // namespace

bool holds_boxes(const Feature& output) { return mentions(output.name, {"box"}); }

const FunctionInfo& chosen_function(const ModelInfo& info, const std::string& name) {
  const auto found = std::ranges::find(info.functions, name, &FunctionInfo::name);
  return found == info.functions.end() ? info.functions.at(0) : *found;
}

bool PhotoModel::fits(const ModelFolder& folder) { return function_fits(folder, ""); }

bool PhotoModel::function_fits(const ModelFolder& folder, const std::string& function) {
  return folder.models().size() <= 1 &&
         PhotoInput::fits(chosen_function(inspect(folder.fetch_without_weights(folder.only_model())), function));
}

PhotoModel::PhotoModel(const PhotoBundle& bundle, std::optional<Scaling> usual)
    : place_(only_model(ModelFolder(bundle.name))),
      name_(place_.name_of()),
      model_(bundle.loaded ? *bundle.loaded
                           : Model(bundle.options.random_weights ? place_.fetch_without_weights() : place_.fetch(),
                                   bundle.options)),
      input_(place_, model_.info(), model_.function(), bundle.photo, usual),
      config_(read_sidecar(folders_beside(place_), "config.json")) {}

std::vector<std::string> PhotoModel::class_names() const {
  const std::optional<Classes>& own = model_.function().classes;
  // Ultralytics pads the labels of a suppression stage to a multiple of 80.
  const bool may_be_padded =
      own && own->label_output.empty() && is_ultralytics(model_.info()) && model_.info().metadata.contains("names");
  if (own && !own->labels.empty() && !may_be_padded) return own->labels;
  using Reader = std::vector<std::string> (*)(const std::string&);
  for (const auto& [key, read] : {std::pair<std::string, Reader>{"names", names_in_line},
                                  {"com.apple.coreml.model.preview.params", names_in_preview},
                                  {"classes", names_in_line}}) {
    const std::string entry(metadata_entry(model_.info(), key));
    if (entry.empty()) continue;
    std::vector<std::string> names = at_place(fmt::format("the metadata '{}'", key), [&] { return read(entry); });
    if (!names.empty()) return names;
  }
  return names_in_json(config_["id2label"].is_null() ? config_["label_names"] : config_["id2label"]);
}

PhotoCall PhotoModel::run(const Photo& photo, TensorMap inputs, const std::function<bool()>& cancelled) const {
  FramedPhoto framed = input_.prepare(photo);
  inputs.set(input_.feature().name, std::move(framed.tensor));
  return {model_.predict(inputs, {.cancelled = cancelled}), framed.placement};
}

void PhotoModel::require_only_photo() const {
  for (const Feature& other : model_.function().inputs) {
    if (other.name != input_.feature().name && !other.default_value)
      fail_input("it needs the input '{}' beside the photo; 'milrun run' can give it", other.name);
  }
  if (!model_.function().states.empty()) fail_input("it keeps a state between calls; 'milrun run' can call it");
}

}  // namespace milrun::tasks
